//! A tower layer, for axum and tonic, that admits a request only while its lease is held here.
//!
//! ```no_run
//! # use axum::{Extension, Router, routing::get};
//! # use leasehold::serve::{Admitted, ServeLayer};
//! # use leasehold::{Coordinator, Lease, Store};
//! # async fn example(store: Store) -> leasehold::Result<()> {
//! let rooms = ServeLayer::<String>::new();
//! let topic = async |Extension(room): Extension<Admitted<String>>| room.state().clone();
//! let app = Router::<()>::new().route("/topic", get(topic)).layer(rooms.clone());
//!
//! let handler = move |lease: Lease| {
//!     let rooms = rooms.clone();
//!     async move {
//!         rooms.serve(&lease, format!("the topic of {}", lease.key())).await;
//!         // No request runs any more, so this is the place for the last checkpoint.
//!         Ok(())
//!     }
//! };
//! let worker = Coordinator::builder(store).address("10.0.0.7:8080").start(handler).await?;
//! # Ok(()) }
//! ```

mod body;
mod service;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::service::ServeService;
use crate::runtime::lock;
use crate::{Key, Lease};

/// Admits the requests whose `Leasehold-Key` header names a lease that is being
/// [served](Self::serve), and answers all others with 421. Clones share their leases.
///
/// An admitted request has two extensions: its [`Lease`], and an [`Admitted`] with the state `T`.
pub struct ServeLayer<T = ()> {
    served: Arc<Mutex<HashMap<Key, Arc<ServedLease<T>>>>>,
}

struct ServedLease<T> {
    lease: Lease,
    state: T,
    requests: TaskTracker,
    /// From here on no request of this holding may run or be answered.
    closed: CancellationToken,
}

/// A request's hold on its lease. A handoff waits until the request has been answered and every
/// clone of this is dropped, so give one to a WebSocket, or to a task that outlives the request.
pub struct Admitted<T = ()> {
    served: Arc<ServedLease<T>>,
    _in_flight: TaskTrackerToken,
}

impl<T> ServeLayer<T> {
    /// A layer that serves no lease yet.
    pub fn new() -> Self {
        Self { served: Arc::default() }
    }

    /// Admits the lease's requests until it is asked to stop, and returns once those in flight have
    /// ended. Call it from the lease's handler, when `state` is ready.
    ///
    /// A long request should end when [`Lease::stop_requested`] completes. One that is still running
    /// after half the handoff timeout, or when the lease is lost, is dropped and answered with 500.
    pub async fn serve(&self, lease: &Lease, state: T) {
        let (requests, closed) = Default::default();
        let served = Arc::new(ServedLease { lease: lease.clone(), state, requests, closed });
        let _close_at_the_end = served.closed.clone().drop_guard();
        let admission = Admission::begin(self, &served);
        lease.stop_requested().await;
        drop(admission);

        served.requests.close();
        // The other half is for the handler's last checkpoint.
        let env = lease.deadline().env();
        let drained = env.within(lease.handoff_timeout() / 2, served.requests.wait());
        tokio::select! {
            biased;
            _ = lease.lost() => {}
            drained = drained => if drained.is_none() {
                tracing::warn!(key = ?lease.key(), "requests did not end for a handoff, and are dropped");
            },
        }
    }

    /// A caller that names another token has an old directory, or means another fleet's worker.
    fn admit(&self, key: &str, token: Option<&[u8]>) -> Option<Admitted<T>> {
        // The lock is held until the request is counted, so that `serve` cannot miss it.
        let all = lock(&self.served);
        let served = all.get(key).filter(|served| !served.lease.is_stop_requested())?;
        let is_meant =
            token.is_none_or(|token| token == served.lease.token().to_string().as_bytes());
        is_meant
            .then(|| Admitted { served: Arc::clone(served), _in_flight: served.requests.token() })
    }
}

/// Requests are admitted until this is dropped.
struct Admission<'a, T>(&'a ServeLayer<T>, &'a Arc<ServedLease<T>>);

impl<'a, T> Admission<'a, T> {
    fn begin(layer: &'a ServeLayer<T>, served: &'a Arc<ServedLease<T>>) -> Self {
        // A handler that starts late must not replace a later holding of its key.
        let mut all = lock(&layer.served);
        if served.lease.is_held() {
            all.insert(served.lease.key().clone(), Arc::clone(served));
        }
        Self(layer, served)
    }
}

impl<T> Drop for Admission<'_, T> {
    fn drop(&mut self) {
        let (mut all, key) = (lock(&self.0.served), self.1.lease.key());
        if all.get(key).is_some_and(|present| Arc::ptr_eq(present, self.1)) {
            all.remove(key);
        }
    }
}

impl<T> Admitted<T> {
    /// The lease under which the request runs.
    pub fn lease(&self) -> &Lease {
        &self.served.lease
    }

    /// What was given to [`ServeLayer::serve`].
    pub fn state(&self) -> &T {
        &self.served.state
    }

    /// Whether what the request has done may still be reported as done.
    fn may_answer(&self) -> bool {
        !self.served.closed.is_cancelled() && self.served.lease.is_held()
    }
}

impl<T> Default for ServeLayer<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for ServeLayer<T> {
    fn clone(&self) -> Self {
        Self { served: Arc::clone(&self.served) }
    }
}

impl<T> Clone for Admitted<T> {
    fn clone(&self) -> Self {
        Self { served: Arc::clone(&self.served), _in_flight: self._in_flight.clone() }
    }
}

impl<T> fmt::Debug for ServeLayer<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ServeLayer").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Admitted<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Admitted").field("lease", self.lease()).finish_non_exhaustive()
    }
}
