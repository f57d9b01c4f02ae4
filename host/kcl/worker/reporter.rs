//! Keeping this worker's row fresh, for as long as it wants leases from a leader.

use std::sync::Arc;

use super::KclWorker;
use crate::kcl::loops::LoopMonitor;
use crate::kcl::rows::{Layout, WorkerRow};

impl KclWorker {
    /// Java leaves its row behind, and is given leases for two more intervals. We delete ours.
    pub(super) async fn keep_reporting(self: Arc<Self>) {
        let (mut migration, mut monitor) =
            (self.migration.subscribe(), LoopMonitor::of("report", &self.env));
        let (mut samples, mut last_place) = (Vec::new(), None);
        // The first reading of the CPU only starts the count.
        self.utilization();
        self.closed.run_until_cancelled(self.env.sleep(self.intervals.timing.retry())).await;

        while !self.closed.is_cancelled() {
            let (place, started) = (migration.borrow_and_update().report_layout(), self.env.now());
            samples.extend(self.utilization());
            samples.drain(..samples.len().saturating_sub(WorkerRow::SAMPLES));
            let mut pause = self.intervals.report;
            if let Some(place) = place {
                let row = WorkerRow::report(self.env.wall_ms(), &samples);
                if monitor.run(self.table.report(place, &self.name, row)).await.is_err() {
                    pause /= 4;
                }
                if let Some(left) = last_place.replace(place).filter(|&it| it != place) {
                    self.withdraw(left).await;
                }
            }
            tokio::select! {
                biased;
                () = self.closed.cancelled() => {}
                _ = migration.wait_for(|it| it.report_layout() != place) => {}
                () = self.env.sleep_until(started + pause) => {}
            }
        }
        if let Some(place) = last_place {
            self.withdraw(place).await;
        }
    }

    async fn withdraw(&self, place: Layout) {
        if let Err(error) =
            self.table.delete_worker(place, &self.name, WorkerRow::is_no_lease()).await
        {
            tracing::warn!(%error, "could not withdraw this worker's row");
        }
    }

    fn utilization(&self) -> Option<f64> {
        let percent = self.gauge.as_ref().map_or_else(|| self.env.cpu_percent(), |gauge| gauge());
        percent.filter(|it| it.is_finite()).map(|it| it.clamp(0.0, 100.0))
    }
}
