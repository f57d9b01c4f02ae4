//! Learning that an operator has changed a lease that this member holds.

use std::sync::Arc;

use tokio::sync::watch;

use super::Membership;
use super::requirement_check::RequirementCheck;
use crate::fleet::rows::EditedLeases;
use crate::lease::{Grant, LeaseRow};
use crate::names::Key;
use crate::runtime::Instant;

/// Each beat's reply names the leader's list, so at rest this makes no call of its own.
pub(super) async fn watch_edits(membership: &Membership) {
    let (mut own_row, mut following) = (membership.member.own_row(), None);
    loop {
        let named = own_row.borrow_and_update().row.edited_leases;
        if let Some(digest) = named.filter(|_| named != following) {
            match membership.client.get_document(digest).await {
                Ok(Some(list)) => {
                    membership.edited.send_replace(Arc::new(list));
                    following = named;
                }
                Ok(None) => tracing::debug!("the list of edited leases is missing"),
                Err(error) => tracing::debug!(%error, "could not read the list of edited leases"),
            }
        }
        if own_row.changed().await.is_err() {
            return;
        }
    }
}

/// One holding's place in that list.
pub(super) struct EditFollower<'a> {
    membership: &'a Membership,
    key: &'a Key,
    list: watch::Receiver<Arc<EditedLeases>>,
    /// The row's count of edits when the handler was last told of it.
    told: u64,
    /// The entry that the row was last read for. One from an earlier incarnation may stay above
    /// the row's count.
    followed: Option<u64>,
    /// So that reads which keep failing leave the handler's writes their turn.
    not_before: Instant,
}

impl<'a> EditFollower<'a> {
    pub fn new(membership: &'a Membership, key: &'a Key, row: &LeaseRow) -> Self {
        let (list, not_before) = (membership.edited.subscribe(), membership.client.env.now());
        Self { membership, key, list, told: row.edits, followed: None, not_before }
    }

    /// The list's entry, if the row should be read for it.
    pub fn pending(&mut self) -> Option<u64> {
        let listed = self.list.borrow_and_update().get(self.key).copied();
        listed.filter(|&edits| edits > self.told && listed != self.followed)
    }

    /// Completes when the row should be read. It is safe to cancel.
    pub async fn read_is_due(&mut self) {
        while self.pending().is_none() {
            self.list.changed().await.expect("the membership outlives its holdings");
        }
        let env = &self.membership.client.env;
        env.sleep_until(self.not_before).await;
        self.not_before = env.now() + self.membership.member.timing.retry();
    }

    /// `row` must have been read after `entry` was pending. The handler is stopped, and never sees
    /// the labels, if they require another worker.
    pub async fn pass_on(&mut self, entry: u64, row: &LeaseRow, grant: &Grant) {
        if row.is_asked_to_restart() {
            grant.request_stop();
        }
        match RequirementCheck::new(self.membership).verdict(row).await {
            Some(true) => grant.pass_on_edits(row),
            Some(false) => grant.request_stop(),
            None => return,
        }
        (self.told, self.followed) = (row.edits, Some(entry));
    }
}
