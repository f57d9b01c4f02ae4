//! AWS credentials, refreshed on a thread of their own.
//!
//! The SDK's cache refreshes inside a call, so a slow source would use up the timeout of a heartbeat.

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_credential_types::{Credentials, StaticStabilityEligible};
use aws_smithy_runtime_api::client::identity::ResolveCachedIdentity;
use aws_smithy_runtime_api::client::identity::{Identity, IdentityFuture, SharedIdentityResolver};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::ErrorMetadata;
use futures_util::FutureExt;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::{Cause, StoreError, StoreResult, causes, root_cause};
use crate::runtime::lock;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A first load that takes longer than this is logged.
const SLOW: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A refresh begins at most this long before the expiry.
const LONGEST_REFRESH_MARGIN: Duration = Duration::from_mins(30);
const REFRESH_WITHOUT_EXPIRY: Duration = Duration::from_mins(15);
/// For credentials that have expired by our clock, which may be wrong.
const REFRESH_AFTER_EXPIRY: Duration = Duration::from_mins(1);
/// Timers stop while the machine sleeps, and credentials age meanwhile.
const CLOCK_CHECK: Duration = Duration::from_secs(5);
/// How STS refuses a role, or the keys that ask for it.
const REFUSALS: [&str; 4] =
    ["AccessDenied", "InvalidClientTokenId", "SignatureDoesNotMatch", "ValidationError"];
const NOT_FOUND: &str = "no AWS credentials were found; set AWS_ACCESS_KEY_ID and \
    AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE, or run under a role";
const SOURCE_FAILED: &str = "the source of AWS credentials failed";

/// Gives the latest credentials at once, even past their expiry: AWS decides whether they are valid.
/// Dropping it ends the thread.
#[derive(Debug)]
pub(super) struct CredentialsCache {
    state: Arc<CacheState>,
    _stop: DropGuard,
}

#[derive(Debug)]
struct CacheState {
    current: Mutex<Identity>,
    /// AWS has said that the current ones have expired.
    rejected: Notify,
}

impl CredentialsCache {
    /// Returns once the first credentials are loaded.
    pub async fn start(source: Option<SharedCredentialsProvider>) -> StoreResult<Self> {
        let source = source
            .ok_or_else(|| StoreError::unusable(format!("{NOT_FOUND} (there is no provider)")))?;
        let (stop, (sender, mut first)) = (CancellationToken::new(), oneshot::channel());
        let guard = stop.clone().drop_guard();
        let task = async move { stop.run_until_cancelled(run(source, sender)).await };
        spawn_thread(task).map_err(|error| {
            StoreError::Unavailable(Cause::of("cannot start a thread for AWS credentials", error))
        })?;
        let first = match timeout(SLOW, &mut first).await {
            Ok(first) => first,
            Err(_) => {
                tracing::warn!("waiting for the source of AWS credentials");
                first.await
            }
        };
        let state = first.map_err(|_| unavailable("its thread has stopped"))??;
        Ok(Self { state, _stop: guard })
    }
}

impl ResolveCachedIdentity for CredentialsCache {
    fn resolve_cached_identity<'a>(
        &'a self,
        _: SharedIdentityResolver,
        _: &'a RuntimeComponents,
        _: &'a ConfigBag,
    ) -> IdentityFuture<'a> {
        IdentityFuture::ready(Ok(lock(&self.state.current).clone()))
    }

    fn invalidate(&self, rejected: &Identity, _: &RuntimeComponents, _: &ConfigBag) {
        if !lock(&self.state.current).ptr_eq(rejected) {
            return;
        }
        // The source of `aws login` would otherwise give the same ones again.
        if let Some(source) = rejected.property::<StaticStabilityEligible>() {
            source.notify_invalidated(rejected);
        }
        self.state.rejected.notify_one();
    }
}

fn spawn_thread(task: impl Future + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("aws-credentials".into());
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map(|runtime| drop(runtime.block_on(task)))
    };
    thread.spawn(run).map(drop)
}

async fn run(
    source: SharedCredentialsProvider,
    first: oneshot::Sender<StoreResult<Arc<CacheState>>>,
) {
    let loaded = load(&source, LONGEST_TIMEOUT).await.map(|credentials| {
        Arc::new(CacheState { current: Mutex::new(credentials.into()), rejected: Notify::new() })
    });
    let state = loaded.as_ref().ok().cloned();
    // The caller may have stopped waiting.
    let _ = first.send(loaded);
    if let Some(state) = state {
        keep_refreshing(&source, &state).await;
    }
}

async fn keep_refreshing(source: &SharedCredentialsProvider, state: &CacheState) {
    let time_left = || {
        let expiry = lock(&state.current).expiration();
        expiry.map(|it| it.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let (mut wait, mut backoff) = (refresh_after(time_left()), FIRST_RETRY);
    loop {
        let rejection = async {
            sleep(backoff).await;
            state.rejected.notified().await;
        };
        let was_rejected = tokio::select! {
            () = sleep_by_wall_clock(wait) => false,
            () = rejection => true,
        };
        let outcome = load(source, refresh_timeout(time_left())).await;
        let is_healthy = outcome.is_ok() && !was_rejected;
        backoff = if is_healthy { FIRST_RETRY } else { LONGEST_RETRY.min(backoff * 2) };
        wait = match outcome {
            Ok(credentials) => {
                *lock(&state.current) = credentials.into();
                refresh_after(time_left())
            }
            Err(error) => {
                tracing::warn!(%error, "could not refresh the AWS credentials; using the last ones");
                backoff
            }
        };
    }
}

/// Ends when either clock says that `span` has passed.
async fn sleep_by_wall_clock(span: Duration) {
    let (wall, steady) = (SystemTime::now(), std::time::Instant::now());
    loop {
        let passed = steady.elapsed().max(wall.elapsed().unwrap_or_default());
        if passed >= span {
            return;
        }
        sleep(CLOCK_CHECK.min(span - passed)).await;
    }
}

fn refresh_after(time_left: Option<Duration>) -> Duration {
    match time_left {
        None => REFRESH_WITHOUT_EXPIRY,
        Some(Duration::ZERO) => REFRESH_AFTER_EXPIRY,
        Some(left) => FIRST_RETRY.max(left - LONGEST_REFRESH_MARGIN.min(left / 2)),
    }
}

/// A request that hangs leaves time for another before the expiry.
fn refresh_timeout(time_left: Option<Duration>) -> Duration {
    match time_left {
        None | Some(Duration::ZERO) => LONGEST_TIMEOUT,
        Some(left) => (left / 2).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT),
    }
}

async fn load(source: &SharedCredentialsProvider, limit: Duration) -> StoreResult<Credentials> {
    let request = AssertUnwindSafe(async { source.provide_credentials().await }).catch_unwind();
    match timeout(limit, request).await {
        Ok(Ok(outcome)) => outcome.map_err(explain),
        Ok(Err(_)) => Err(StoreError::unusable("the provider of AWS credentials panicked")),
        Err(_) => Err(unavailable(&format!("timed out after {}s", limit.as_secs()))),
    }
}

/// A failure counts as temporary unless it is known not to be.
fn explain(error: CredentialsError) -> StoreError {
    let detail = root_cause(&error).to_string();
    let detail = detail.lines().next().unwrap_or_default();
    let cause = |problem: &str, error| Cause::new(format!("{problem} ({detail})"), error);
    if matches!(error, CredentialsError::CredentialsNotLoaded(_)) {
        StoreError::Unusable(cause(NOT_FOUND, error))
    } else if causes(&error).any(is_permanent) {
        let problem = "the AWS credentials cannot be loaded; correct the profile or the role";
        StoreError::Unusable(cause(problem, error))
    } else {
        StoreError::Unavailable(cause(SOURCE_FAILED, error))
    }
}

fn is_permanent(cause: &(dyn Error + 'static)) -> bool {
    use CredentialsError::{InvalidConfiguration, NonRecoverable, SourceExpired};
    let code = cause.downcast_ref::<ErrorMetadata>().and_then(ErrorMetadata::code);
    code.is_some_and(|code| REFUSALS.contains(&code))
        || matches!(
            cause.downcast_ref(),
            Some(InvalidConfiguration(_) | NonRecoverable(_) | SourceExpired(_))
        )
}

fn unavailable(cause: &str) -> StoreError {
    StoreError::unavailable(format!("{SOURCE_FAILED} ({cause})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refresh_and_its_timeout_leave_time_before_the_expiry() {
        for (left, after, limit) in [
            (None, 900, 120),
            (Some(0), 60, 120),
            (Some(1), 1, 10),
            (Some(60), 30, 30),
            (Some(3600), 1800, 120),
            (Some(43_200), 41_400, 120),
        ] {
            let left = left.map(Duration::from_secs);
            let found = (refresh_after(left).as_secs(), refresh_timeout(left).as_secs());
            assert_eq!(found, (after, limit), "{left:?}");
        }
    }
}
