//! Retrying a service's start while its store is unavailable.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Repeats `attempt` while it fails with [`Error::StoreUnavailable`]. None starts after `limit`.
pub(crate) async fn while_store_is_unavailable<T, F: Future<Output = Result<T>>>(
    limit: Option<Duration>,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (started, mut pause, mut warned) = (Instant::now(), FIRST_PAUSE, None::<Instant>);
    let time_left = || limit.unwrap_or(Duration::MAX).saturating_sub(started.elapsed());
    loop {
        let error = match attempt().await {
            Err(error @ Error::StoreUnavailable(_)) if !time_left().is_zero() => error,
            outcome => return outcome,
        };
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!(%error, "waiting for the store");
            warned = Some(Instant::now());
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(time_left())).await;
        if time_left().is_zero() {
            return Err(error);
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
