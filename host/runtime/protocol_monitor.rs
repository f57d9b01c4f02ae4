//! Detecting from another thread that the protocol executor is stuck.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Env, Executor, Instant, Task, lock};

pub(crate) struct ProtocolMonitor {
    env: Env,
    limit: Duration,
    last_ran: Arc<Mutex<Instant>>,
    _ticker: Task<()>,
}

impl ProtocolMonitor {
    /// The executor counts as stuck while it has run nothing for `limit`.
    pub fn new(env: &Env, limit: Duration) -> Self {
        let last_ran = Arc::new(Mutex::new(env.now()));
        let (clock, ran) = (env.clone(), Arc::clone(&last_ran));
        let ticker = env.spawn(Executor::Protocol, async move {
            loop {
                *lock(&ran) = clock.now();
                clock.sleep(limit / 4).await;
            }
        });
        Self { env: env.clone(), limit, last_ran, _ticker: ticker }
    }

    pub fn is_stuck(&self) -> bool {
        self.env.now().since(*lock(&self.last_ran)) > self.limit
    }
}
