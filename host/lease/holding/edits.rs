//! What operators change while a lease is held: its labels, and requests for a run.

use std::sync::Mutex;

use tokio::sync::Notify;

use super::{Grant, Lease};
use crate::lease::LeaseRow;
use crate::names::Labels;
use crate::runtime::lock;

#[derive(Default)]
pub(super) struct Edits {
    /// `None` while they are those of the take.
    labels: Mutex<Option<Labels>>,
    run_request_ms: Mutex<Option<u64>>,
    changed: Notify,
}

impl Lease {
    /// The lease's labels now. An operator's change shows here within a few beats.
    pub fn current_labels(&self) -> Labels {
        lock(&self.0.edits.labels).as_ref().unwrap_or(self.labels()).clone()
    }

    /// Waits until [`current_labels`](Self::current_labels) differs from `known`, and returns it.
    /// It does not complete when the holding ends, so wait for
    /// [`stop_requested`](Self::stop_requested) beside it.
    pub async fn labels_changed(&self, known: &Labels) -> Labels {
        self.await_edit(|| Some(self.current_labels()).filter(|labels| labels != known)).await
    }

    pub(crate) fn run_request_ms(&self) -> Option<u64> {
        *lock(&self.0.edits.run_request_ms)
    }

    pub(crate) async fn run_requested_after(&self, served_ms: Option<u64>) {
        self.await_edit(|| (self.run_request_ms() > served_ms).then_some(())).await;
    }

    async fn await_edit<T>(&self, find: impl Fn() -> Option<T>) -> T {
        loop {
            let changed = self.0.edits.changed.notified();
            if let Some(found) = find() {
                return found;
            }
            changed.await;
        }
    }
}

impl Grant {
    /// The worker must meet the requirements of the row's labels.
    pub fn pass_on_edits(&self, row: &LeaseRow) {
        let (lease, edits) = (self.lease(), &self.lease().0.edits);
        *lock(&edits.labels) = (row.labels != *lease.labels()).then(|| row.labels.clone());
        *lock(&edits.run_request_ms) = row.run_request_ms;
        edits.changed.notify_waiters();
    }
}
