//! What KCL's loops share: metrics and logs for each pass, and following the fleet's mode.

use tokio::sync::watch;

use super::LeaseTable;
use super::rows::MigrationState;
use super::timers::Intervals;
use crate::Result;
use crate::metrics::{self, Outcome};
use crate::runtime::Env;

/// Lease durations between two scans for the state of a move to a single table.
const MOVE_SCAN_INTERVAL: u32 = 6;

/// Records each pass's outcome and latency, and logs a failure unless it repeats the last.
pub(super) struct LoopMonitor {
    name: &'static str,
    env: Env,
    last_failure: Option<String>,
}

impl LoopMonitor {
    pub fn of(name: &'static str, env: &Env) -> Self {
        Self { name, env: env.clone(), last_failure: None }
    }

    pub async fn run<T>(&mut self, pass: impl Future<Output = Result<T>>) -> Result<T> {
        let started = self.env.now();
        let outcome = pass.await;
        metrics::operation(self.name, Outcome::of(&outcome), self.env.now().since(started));
        let failure = outcome.as_ref().err().map(ToString::to_string);
        if failure != self.last_failure {
            self.last_failure.clone_from(&failure);
            let pass = self.name;
            // The renewer's thread has the leases' timers, so it must not wait for a subscriber.
            self.env.log(move || match failure {
                Some(error) => tracing::warn!(pass, error, "a pass failed; it will be repeated"),
                None => tracing::info!(pass, "passes succeed again"),
            });
        }
        outcome
    }
}

/// Keeps `migration` current. While the migration row cannot be read, the last mode stands.
pub(super) async fn follow_migration(
    table: &LeaseTable,
    env: &Env,
    intervals: Intervals,
    migration: &watch::Sender<MigrationState>,
) {
    let (mut monitor, mut next_scan) = (LoopMonitor::of("mode", env), env.now());
    loop {
        env.sleep(intervals.lease()).await;
        let look = async {
            let mut read = table.migration().await?;
            if read.table_move.is_under_way() {
                read.java_is_moving = migration.borrow().java_is_moving;
                if env.now() >= next_scan {
                    read.java_is_moving = has_java_workers(table, env, intervals).await?;
                    next_scan = env.now() + intervals.lease() * MOVE_SCAN_INTERVAL;
                }
            }
            Ok(read)
        };
        if let Ok(read) = monitor.run(look).await
            && read != *migration.borrow()
        {
            tracing::info!(mode = %read.mode(), "the fleet's migration state has changed");
            migration.send_replace(read);
        }
    }
}

/// Whether any reports to the lease table.
async fn has_java_workers(table: &LeaseTable, env: &Env, intervals: Intervals) -> Result<bool> {
    let workers = table.scan().await?.workers;
    Ok(workers.values().any(|row| !row.is_ours && row.is_active(env.wall_ms(), intervals.report)))
}
