//! [`WarmUp`], which `prepare` is given, and the passing of what `prepare` builds to the handler.

use std::error::Error as StdError;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::driver::{Handler, boxed, with_causes};
use super::{HandlerResult, Lease};
use crate::error::panic_message;
use crate::lease::LeaseRow;
use crate::member::Deadline;
use crate::names::{Checkpoint, Key, Labels};
use crate::runtime::lock;

/// Gives a handler that has what was built, or the text of an error.
pub(crate) type Prepare =
    Arc<dyn Fn(WarmUp) -> BoxFuture<'static, Result<Handler, String>> + Send + Sync>;

/// A lease that is about to move to this worker. Another worker still holds it and works on it, so
/// there is no token, and nothing may be changed in its name.
#[derive(Clone)]
pub struct WarmUp {
    key: Key,
    labels: Labels,
    checkpoint: Option<Checkpoint>,
    deadline: Deadline,
}

impl WarmUp {
    pub(crate) fn new(key: Key, row: &LeaseRow, deadline: Deadline) -> Self {
        Self { key, labels: row.labels.clone(), checkpoint: row.checkpoint.clone(), deadline }
    }

    /// The piece of work.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The lease's labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The checkpoint when the warm-up began. The holder may store later ones, so the handler must
    /// catch up from this to its own [`Lease::last_checkpoint`].
    pub fn last_checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.clone()
    }

    /// That of the member which warms up.
    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) fn deadline(&self) -> &Deadline {
        &self.deadline
    }
}

impl fmt::Debug for WarmUp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("WarmUp").field("key", &self.key).finish_non_exhaustive()
    }
}

/// Returns the handler for a cold start, and the step that makes one for a warm start.
pub(crate) fn boxed_with_prepare<T, P, H>(
    prepare: impl Fn(WarmUp) -> P + Send + Sync + 'static,
    handler: impl Fn(Lease, Option<T>) -> H + Send + Sync + 'static,
) -> (Handler, Prepare)
where
    T: Send + 'static,
    P: Future<Output = Result<T, Box<dyn StdError + Send + Sync>>> + Send + 'static,
    H: Future<Output = HandlerResult> + Send + 'static,
{
    let (prepare, handler) = (Arc::new(prepare), Arc::new(handler));
    let handler_with = move |built: Option<T>| {
        let (handler, built) = (Arc::clone(&handler), Mutex::new(built));
        boxed(move |lease| {
            let built = lock(&built).take();
            handler(lease, built)
        })
    };
    let cold = handler_with(None);
    let warm = move |warm_up| {
        let (prepare, handler_with) = (Arc::clone(&prepare), handler_with.clone());
        let built = AssertUnwindSafe(async move { prepare(warm_up).await }).catch_unwind();
        let warm = built.map(move |outcome| match outcome {
            Ok(Ok(built)) => Ok(handler_with(Some(built))),
            Ok(Err(error)) => Err(with_causes(&*error)),
            Err(panic) => {
                Err(format!("it panicked: {}", panic_message(&*panic).unwrap_or("no message")))
            }
        });
        warm.boxed()
    };
    (cold, Arc::new(warm))
}
