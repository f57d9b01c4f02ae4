//! A cache of one value with a time to live, so that any number of callers share one read.

use std::sync::Mutex;
use std::time::Duration;

use crate::Result;
use crate::runtime::{Env, Instant, lock};

/// While a read is in progress, the previous result is served until it is this many TTLs old.
const STALE_TTLS: u32 = 2;

/// An error is cached too, so that callers do not add load during an outage.
pub(super) struct TtlCache<T> {
    env: Env,
    ttl: Duration,
    reading: tokio::sync::Mutex<()>,
    latest: Mutex<Option<(Instant, Result<T>)>>,
}

impl<T: Clone> TtlCache<T> {
    pub fn new(env: Env, ttl: Duration) -> Self {
        Self { env, ttl, reading: tokio::sync::Mutex::default(), latest: Mutex::default() }
    }

    /// `read` is run only if the cached result has expired.
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let is_being_read = self.reading.try_lock().is_err();
        if is_being_read && let Some(result) = self.younger_than(self.ttl * STALE_TTLS) {
            return result;
        }
        let _reading = self.reading.lock().await;
        if let Some(result) = self.younger_than(self.ttl) {
            return result;
        }
        let result = read.await;
        *lock(&self.latest) = Some((self.env.now(), result.clone()));
        result
    }

    /// Also discards the result of a read that is in progress.
    pub async fn invalidate(&self) {
        let _reading = self.reading.lock().await;
        *lock(&self.latest) = None;
    }

    pub fn younger_than(&self, age: Duration) -> Option<Result<T>> {
        let latest = lock(&self.latest);
        let (at, result) = latest.as_ref()?;
        (self.env.now().since(*at) < age).then(|| result.clone())
    }
}
