//! Raising the counter of each lease, on a thread and connections that nothing else uses.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::KclWorker;
use super::owned_lease::OwnedLease;
use crate::{Error, Result};

impl KclWorker {
    pub(super) async fn keep_renewing(self: Arc<Self>) {
        let mut due = self.env.now();
        loop {
            due = (due + self.intervals.renew).max(self.env.now());
            self.env.sleep_until(due).await;
            // A failure has been recorded, and the next pass tries again.
            let _ = self.renew_pass().await;
        }
    }

    pub(super) async fn renew_pass(&self) -> Result<()> {
        let mut monitor = self.renewals.lock().await;
        let owned_leases = self.owned_leases();
        let renewals: Vec<_> = owned_leases.iter().map(|owned| self.renew(owned)).collect();
        let outcomes = stream::iter(renewals).buffer_unordered(self.parallel_renewals);
        monitor.run(async { outcomes.collect::<Vec<_>>().await.into_iter().collect() }).await
    }

    /// A term has room for only two passes, so one that gets no answer is repeated at once.
    async fn renew(&self, owned: &OwnedLease) -> Result<()> {
        if self.protocol.is_stuck() {
            let cause = "no lease is renewed while this process's protocol thread is stuck";
            return Err(Error::System(cause.into()));
        }
        let mut outcome = owned.renew(&self.renewer_table).await;
        if matches!(outcome, Err(Error::StoreUnavailable(_))) {
            outcome = owned.renew(&self.renewer_table).await;
        }
        match outcome {
            Err(Error::NotHolder { .. }) => Ok(()),
            outcome => outcome,
        }
    }
}
