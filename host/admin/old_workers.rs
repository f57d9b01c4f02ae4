//! Keeping workers of 0.1.0 apart from what they would ignore.

use itertools::Itertools;

use super::Admin;
use super::health::MAX_EXAMPLES;
use crate::fleet::rows::LEADER;
use crate::fleet::view::FleetView;
use crate::member::{MemberRole, MemberRow};
use crate::store::{Change, Condition, FORMAT, Kind};
use crate::{Error, Result};

impl Admin {
    /// `harm` says what such a worker would do. Any worker may come to lead, so each one counts.
    pub(super) async fn refuse_beside_old_workers(&self, harm: &str) -> Result<()> {
        let rows = self.client().list_all(Kind::Members).await?;
        let members: Vec<MemberRow> = rows.values().filter_map(|row| row.decode().ok()).collect();
        match old_workers(members.iter(), self.client().env.wall_ms()) {
            None => Ok(()),
            Some(names) => Err(Error::Conflict(format!(
                "Leasehold 0.1.0 {harm}, and it runs on {names}; upgrade every worker first"
            ))),
        }
    }

    /// A worker of 0.1.0 checks the settings' format only at its start, so one that was cut off can
    /// return. It does not lead while leadership's row is in a later format.
    pub(super) async fn bar_old_leaders(&self, barred: bool) -> Result<()> {
        let is_readable = Condition::present().not_at_least("format", FORMAT + 1);
        let change = Change::default().set("format", barred.then_some(FORMAT));
        self.client().write_idempotent(Kind::Control, LEADER, &is_readable, &change).await?;
        Ok(())
    }
}

/// Names those that have returned since a requirement was set.
pub(super) fn warning(view: &FleetView, now_ms: u64) -> Option<String> {
    if view.settings.requirements.is_empty() {
        return None;
    }
    let names = old_workers(view.members.rows().map(|(_, row)| row), now_ms)?;
    Some(format!(
        "Leasehold 0.1.0 cannot check requirements or lead, and it runs on {names}; upgrade every \
         worker"
    ))
}

/// One that has crashed does not count, since no one ends its member while the fleet is stopped.
fn old_workers<'a>(members: impl Iterator<Item = &'a MemberRow>, now_ms: u64) -> Option<String> {
    let old = members.filter(|row| row.role == MemberRole::Worker && row.release.is_none());
    let names = old.filter(|row| row.seems_alive(now_ms)).map(|row| &row.name);
    let names = names.sorted().dedup().collect_vec();
    let shown = names.iter().take(MAX_EXAMPLES).join(", ");
    match names.len() {
        0 => None,
        1..=MAX_EXAMPLES => Some(shown),
        count => Some(format!("{shown} and {} more", count - MAX_EXAMPLES)),
    }
}
