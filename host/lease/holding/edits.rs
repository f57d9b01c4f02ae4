//! What operators change while a lease is held: its labels, and requests for a run.

use super::{Grant, Lease};
use crate::lease::LeaseRow;
use crate::names::Labels;

#[derive(Default)]
pub(super) struct Edits {
    /// `None` while they are those of the take.
    labels: Option<Labels>,
    run_request_ms: Option<u64>,
}

impl Lease {
    /// The lease's labels now. An operator's change shows here within a few beats.
    pub fn current_labels(&self) -> Labels {
        self.0.edits.read(|edits| self.labels_after(edits).clone())
    }

    /// Waits until [`current_labels`](Self::current_labels) differs from `known`, and returns it.
    /// It does not complete when the holding ends, so wait for
    /// [`stop_requested`](Self::stop_requested) beside it.
    pub async fn labels_changed(&self, known: &Labels) -> Labels {
        self.0.edits.wait_until(|edits| self.labels_after(edits) != known).await;
        self.current_labels()
    }

    fn labels_after<'a>(&'a self, edits: &'a Edits) -> &'a Labels {
        edits.labels.as_ref().unwrap_or(self.labels())
    }

    pub(crate) fn run_request_ms(&self) -> Option<u64> {
        self.0.edits.read(|edits| edits.run_request_ms)
    }

    pub(crate) fn run_requested_after(&self, served_ms: Option<u64>) -> impl Future<Output = ()> {
        self.0.edits.wait_until(move |edits| edits.run_request_ms > served_ms)
    }
}

impl Grant {
    /// The worker must meet the requirements of the row's labels.
    pub fn pass_on_edits(&self, row: &LeaseRow) {
        let labels = (row.labels != *self.lease().labels()).then(|| row.labels.clone());
        let latest = Edits { labels, run_request_ms: row.run_request_ms };
        self.lease().0.edits.update(|edits| *edits = latest);
    }
}
