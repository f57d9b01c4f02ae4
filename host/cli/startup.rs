//! Starts a service, and retries while its store is unavailable.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::Result;
use crate::runtime::retry::while_store_is_unavailable;
use crate::supervisor::Signals;

/// One attempt can take a lease duration to fail, so a start this slow is logged before it does.
const SLOW: Duration = Duration::from_secs(3);
/// After a signal, an attempt may still complete, so that the worker can leave instead of lapsing.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);

/// Repeats `attempt` while the store is unavailable. `None` if a signal ends the wait.
///
/// A signal may also have come if it succeeds, so the caller must await [`Signals::first`].
pub(super) async fn start<T, F: Future<Output = Result<T>>>(
    signals: &mut Signals,
    attempt: impl FnMut() -> F,
) -> Result<Option<T>> {
    let mut attempts = pin!(while_store_is_unavailable(None, attempt));
    let log_if_slow = async {
        sleep(SLOW).await;
        tracing::info!("waiting for the store");
        std::future::pending().await
    };
    tokio::select! {
        outcome = &mut attempts => outcome.map(Some),
        _ = signals.first() => timeout(SIGNAL_GRACE, attempts).await.ok().transpose(),
        never = log_if_slow => never,
    }
}
