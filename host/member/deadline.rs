//! The local deadline after which a member no longer holds its leases.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::runtime::{Env, Instant};

/// Whether a member still holds its leases, by its own clock. Once it does not, it never will again.
#[derive(Clone)]
pub(crate) struct Deadline(Arc<DeadlineState>);

struct DeadlineState {
    env: Env,
    /// The clock is read under this channel's lock, so a deadline seen to pass is never extended.
    at: watch::Sender<Instant>,
    lapsed: CancellationToken,
}

impl Deadline {
    pub fn until(at: Instant, env: Env) -> Self {
        let (at, lapsed) = (watch::Sender::new(at), CancellationToken::new());
        Self(Arc::new(DeadlineState { env, at, lapsed }))
    }

    /// Reads the clock, so it is right even if a process pause has delayed the timer.
    pub fn is_in_future(&self) -> bool {
        self.check().is_ok()
    }

    /// The time now, or else the deadline that has passed.
    pub fn check(&self) -> Result<Instant, Instant> {
        let at = self.0.at.borrow();
        Some(self.0.env.now()).filter(|&now| now < *at).ok_or(*at)
    }

    /// The clock that it is kept by.
    pub fn env(&self) -> &Env {
        &self.0.env
    }

    fn at(&self) -> Instant {
        *self.0.at.borrow()
    }

    #[allow(dead_code, reason = "only the binary uses it")]
    pub fn deadlines(&self) -> watch::Receiver<Instant> {
        self.0.at.subscribe()
    }

    /// Does nothing if the deadline has already passed.
    pub fn extend_to(&self, later: Instant) {
        self.0.at.send_if_modified(|at| {
            let in_time = self.0.env.now() < *at;
            if in_time {
                *at = later.max(*at);
            }
            in_time
        });
    }

    pub fn end_now(&self) {
        self.0.at.send_modify(|at| *at = self.0.env.now().min(*at));
        self.0.lapsed.cancel();
    }

    /// The timer that wakes everyone who awaits [`Deadline::lapsed`].
    pub async fn watch_deadline(&self) {
        while self.0.env.now() < self.at() {
            self.0.env.alarm_at(self.at()).await;
        }
        self.end_now();
    }

    /// Completes once the deadline has passed, and later if the machine is suspended. It wakes no one.
    pub async fn passed(&self) {
        while self.is_in_future() {
            self.0.env.sleep_until(self.at()).await;
        }
    }

    pub async fn lapsed(&self) {
        if self.is_in_future() {
            self.0.lapsed.cancelled().await;
        }
    }

    /// Runs `work`, and drops it at a lapse.
    pub async fn guard<F: Future>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.lapsed() => None,
            output = work => Some(output),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn an_extension_never_brings_the_deadline_nearer() {
        let env = Env::on_current_runtime();
        let (now, at) = (env.now(), env.now() + Duration::from_secs(3600));
        let deadline = Deadline::until(at, env);
        deadline.extend_to(now);
        assert_eq!(deadline.at(), at);
    }

    #[tokio::test]
    async fn the_timer_signals_the_lapse() {
        let env = Env::on_current_runtime();
        let deadline = Deadline::until(env.now() + Duration::from_millis(1), env);
        deadline.watch_deadline().await;
        assert!(deadline.0.lapsed.is_cancelled());
    }
}
