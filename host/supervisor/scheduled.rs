//! Running a lease's command for one period of its schedule.

use super::Supervisor;
use crate::{HandlerResult, Run};

impl Supervisor {
    pub(super) async fn run_period(
        &self,
        run: Run,
        variables: &[(String, String)],
    ) -> HandlerResult {
        let (lease, mut variables) = (run.lease(), variables.to_vec());
        variables.extend([
            ("LEASEHOLD_PERIOD".to_owned(), run.period_text().to_owned()),
            ("LEASEHOLD_ATTEMPT".to_owned(), run.attempt().to_string()),
        ]);
        let stop = async {
            run.timed_out.run_until_cancelled(lease.stop_requested()).await;
        };
        let exit = self.run_command(lease, &variables, None, stop).await?;
        if exit.is_done() {
            return Ok(());
        }
        // The watchdog may have heard of no renewal in time. That too cuts a run short.
        if exit.interrupted && !run.timed_out.is_cancelled() {
            lease.request_stop();
        }
        Err(format!("the command ended with {}", exit.status()).into())
    }
}
