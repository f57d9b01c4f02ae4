//! Sharing one read among any number of callers.

use std::sync::Mutex;
use std::time::Duration;

use crate::Result;
use crate::runtime::{Env, Instant, lock};

/// While a read is under way, the answer before it is good for this many lifetimes.
const STAND_IN: u32 = 2;

/// The latest answer to a read. A failure is kept too, so that an outage is not made worse.
pub(super) struct TtlCache<T> {
    env: Env,
    lifetime: Duration,
    reading: tokio::sync::Mutex<()>,
    latest: Mutex<Option<(Instant, Result<T>)>>,
}

impl<T: Clone> TtlCache<T> {
    pub fn new(env: Env, lifetime: Duration) -> Self {
        Self { env, lifetime, reading: tokio::sync::Mutex::default(), latest: Mutex::default() }
    }

    /// `read` is run only if the latest answer is too old.
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let is_being_read = self.reading.try_lock().is_err();
        if is_being_read && let Some(answer) = self.younger_than(self.lifetime * STAND_IN) {
            return answer;
        }
        let _reading = self.reading.lock().await;
        if let Some(answer) = self.younger_than(self.lifetime) {
            return answer;
        }
        let answer = read.await;
        *lock(&self.latest) = Some((self.env.now(), answer.clone()));
        answer
    }

    /// Also forgets the answer to a read that is under way.
    pub async fn forget(&self) {
        let _reading = self.reading.lock().await;
        *lock(&self.latest) = None;
    }

    pub fn younger_than(&self, age: Duration) -> Option<Result<T>> {
        let latest = lock(&self.latest);
        let (at, answer) = latest.as_ref()?;
        (self.env.now().since(*at) < age).then(|| answer.clone())
    }
}
