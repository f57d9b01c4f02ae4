//! Running the command of `run --prepare`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{LaunchSpec, Supervisor};
use crate::{HandlerResult, LossReason, WarmUp};

impl Supervisor {
    /// If this is dropped, the command is stopped as at a lapse: SIGTERM, and soon SIGKILL.
    pub async fn prepare(self: Arc<Self>, warm_up: WarmUp) -> HandlerResult {
        let launch = LaunchSpec {
            command: vec!["sh".into(), "-c".into(), self.job.prepare.clone().unwrap_or_default()],
            ..self.launch_for(warm_up.key(), warm_up.last_checkpoint(), warm_up.labels())
        };
        let cancelled = CancellationToken::new();
        let _cancel_if_dropped = cancelled.clone().drop_guard();
        let running = tokio::spawn(async move {
            let lost = async {
                cancelled.cancelled().await;
                LossReason::Lapsed
            };
            self.watchdog.run(launch, warm_up.deadline(), cancelled.cancelled(), lost).await
        });
        match running.await??.status() {
            status if status.success() => Ok(()),
            status => Err(format!("the command ended with {status}").into()),
        }
    }
}
