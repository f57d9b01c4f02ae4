//! Checking that a fleet is not running, by its beat counters and never by wall clocks.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::Result;
use crate::member::{MemberRole, MemberRow, stated_duration};
use crate::runtime::{Env, drift};
use crate::store::{Client, Kind, Row};

/// Several, so that a running fleet is refused well before the watch would end.
const READS: u32 = 4;

/// The rows of the members that have not ended. One that this release cannot decode counts too.
#[derive(Default)]
pub(crate) struct Heartbeats(BTreeMap<String, Row>);

impl Heartbeats {
    /// Call this after reading leases, so that whoever holds one of those is among the members.
    pub async fn read(client: &Client) -> Result<Self> {
        let mut members = client.list_all(Kind::Members).await?;
        members.retain(|_, row| row.0.get("ended") != Some(&Value::Bool(true)));
        Ok(Self(members))
    }

    pub fn of_workers(mut self) -> Self {
        self.0
            .retain(|_, row| row.decode().is_ok_and(|it: MemberRow| it.role == MemberRole::Worker));
        self
    }

    /// How long they must all be silent before everything that they hold has lapsed.
    pub fn longest_duration(&self) -> Duration {
        let stated = self.0.values().filter_map(|row| row.0.get("duration_ms")?.as_u64());
        stated.map(stated_duration).max().unwrap_or_default()
    }

    /// Names a member that has joined or beaten since `earlier`.
    pub fn activity_since(&self, earlier: &Self) -> Option<String> {
        let (id, row) = self.0.iter().find(|&(id, row)| {
            earlier.0.get(id).is_none_or(|before| before.0.get("beats") != row.0.get("beats"))
        })?;
        let text = |name| row.0.get(name).and_then(Value::as_str);
        let (role, name) = (text("role").unwrap_or("member"), text("name").unwrap_or(id));
        Some(format!("the {role} {name:?} is beating"))
    }
}

/// Calls `look` repeatedly for `span`, and stops early if it returns evidence of activity.
/// Returns what the last call returned.
pub(crate) async fn watch<T, F: Future<Output = Result<(T, Option<String>)>>>(
    env: &Env,
    span: Duration,
    look: impl Fn() -> F,
) -> Result<(T, Option<String>)> {
    let (started, mut reads) = (env.now(), 0);
    loop {
        reads += 1;
        env.sleep_until(started + (span + drift(span)) * reads / READS).await;
        let (seen, evidence) = look().await?;
        if evidence.is_some() || reads == READS {
            return Ok((seen, evidence));
        }
    }
}
