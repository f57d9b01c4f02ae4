use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::runtime::{Env, Instant};

/// Whether a member still holds its leases, by its own clock. Once it does not, it never will again.
#[derive(Clone)]
pub(crate) struct Validity(Arc<Shared>);

struct Shared {
    env: Env,
    /// The clock is read under this channel's lock, so no extension can follow a reading past it.
    deadline: watch::Sender<Instant>,
    lapsed: CancellationToken,
}

impl Validity {
    pub fn until(deadline: Instant, env: Env) -> Self {
        let (deadline, lapsed) = (watch::Sender::new(deadline), CancellationToken::new());
        Self(Arc::new(Shared { env, deadline, lapsed }))
    }

    /// Reads the clock, so it is right even when a pause has held up the timer.
    pub fn is_valid(&self) -> bool {
        self.check().is_ok()
    }

    /// The time now, or else the deadline that has passed.
    pub fn check(&self) -> Result<Instant, Instant> {
        let deadline = self.0.deadline.borrow();
        Some(self.0.env.now()).filter(|&now| now < *deadline).ok_or(*deadline)
    }

    fn deadline(&self) -> Instant {
        *self.0.deadline.borrow()
    }

    #[cfg(feature = "cli")]
    pub fn deadlines(&self) -> watch::Receiver<Instant> {
        self.0.deadline.subscribe()
    }

    /// Does nothing if the deadline has already passed.
    pub fn extend_to(&self, later: Instant) {
        self.0.deadline.send_if_modified(|deadline| {
            let in_time = self.0.env.now() < *deadline;
            if in_time {
                *deadline = later.max(*deadline);
            }
            in_time
        });
    }

    pub fn end_now(&self) {
        self.0.deadline.send_modify(|deadline| *deadline = self.0.env.now().min(*deadline));
        self.0.lapsed.cancel();
    }

    /// The timer that wakes everyone who awaits [`Validity::lapsed`].
    pub async fn watch_deadline(&self) {
        while self.0.env.now() < self.deadline() {
            self.0.env.sleep_until(self.deadline()).await;
        }
        self.end_now();
    }

    pub async fn lapsed(&self) {
        if self.is_valid() {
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
        let (now, deadline) = (env.now(), env.now() + Duration::from_secs(3600));
        let validity = Validity::until(deadline, env);
        validity.extend_to(now);
        assert_eq!(validity.deadline(), deadline);
    }

    #[tokio::test]
    async fn the_timer_signals_the_lapse() {
        let env = Env::on_current_runtime();
        let validity = Validity::until(env.now() + Duration::from_millis(1), env);
        validity.watch_deadline().await;
        assert!(validity.0.lapsed.is_cancelled());
    }
}
