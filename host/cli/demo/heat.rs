//! Heating up a lease. A label says so, and thereby reaches every worker and marks its tile.

use std::time::Duration;

use crate::console::HOT_LABEL;
use crate::info::LeaseState;
use crate::{Admin, Error, Key, Labels, Result};

const DURATION: Duration = Duration::from_secs(120);

/// Without a key it picks a lease that is held, and not hot yet.
pub(super) async fn heat_up(admin: &Admin, key: Option<Key>) -> Result<Key> {
    let (fleet, now) = (admin.fleet_snapshot().await?, now(admin));
    let mut running = fleet.leases.iter().filter(|lease| lease.owner().is_some());
    let lease = match &key {
        Some(key) => running.find(|it| it.key == *key && it.state != LeaseState::Paused),
        None => fastrand::choice(Vec::from_iter(
            running.filter(|it| it.state == LeaseState::Held && !is_hot(it.labels(), now)),
        )),
    };
    let refusal = || Error::Conflict("only a lease that is running can heat up".into());
    let key = lease.ok_or_else(refusal)?.key.clone();
    let until = std::time::UNIX_EPOCH + now + DURATION;
    let until = humantime::format_rfc3339_seconds(until).to_string();
    admin.label(&key, [(HOT_LABEL.to_owned(), Some(until))].into()).await?;
    tokio::spawn(cool_down(admin.acting_as("the demo"), key.clone()));
    Ok(key)
}

async fn cool_down(admin: Admin, key: Key) -> Result<()> {
    tokio::time::sleep(DURATION).await;
    if is_hot(&admin.lease(&key).await?.labels, now(&admin)) {
        return Ok(());
    }
    admin.label(&key, [(HOT_LABEL.to_owned(), None)].into()).await
}

/// `now` counts from the Unix epoch.
pub(super) fn is_hot(labels: &Labels, now: Duration) -> bool {
    let until = labels.get(HOT_LABEL).and_then(|it| humantime::parse_rfc3339(it).ok());
    until.is_some_and(|until| std::time::UNIX_EPOCH + now < until)
}

fn now(admin: &Admin) -> Duration {
    Duration::from_millis(admin.client().env.wall_ms())
}
