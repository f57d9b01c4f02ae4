//! [`Lease`], which a handler is given. It knows nothing of rows: a protocol serves it through a
//! [`Grant`] and a [`Driver`].

mod driver;
mod edits;
mod grant;
mod lag;
#[cfg(feature = "kinesis")]
mod lease_map;
mod load;
mod mailbox;
mod named_metrics;
mod scheduled_runs;
mod stall_detector;
mod state;
mod warm_up;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

pub(crate) use self::driver::{Driver, Handler, LeaseWriter, RunEnd, backoff, boxed, outcome_of};
use self::edits::Edits;
pub(crate) use self::grant::{Grant, LeaseSpec, LeaseUpdate};
use self::lag::TimeBehind;
pub(crate) use self::lag::{BACKLOG, BEHIND, Lag};
#[cfg(feature = "kinesis")]
pub(crate) use self::lease_map::LeaseMap;
pub(crate) use self::load::LoadMeter;
pub(crate) use self::mailbox::{Mailbox, UpdateRequest};
pub(crate) use self::named_metrics::FAILURES;
use self::named_metrics::NamedMetrics;
use self::scheduled_runs::ScheduledRuns;
use self::stall_detector::StallDetector;
use self::state::HoldingState;
pub use self::warm_up::WarmUp;
pub(crate) use self::warm_up::{Prepare, boxed_with_prepare};
use super::Address;
use crate::member::{Deadline, Timing};
use crate::names::{Checkpoint, Key, Labels, Token};
use crate::runtime::{Instant, Watched, lock};
use crate::{Error, LossReason, Result, metrics};

/// For how many lease durations work may wait without progress.
pub(crate) const STALL_AFTER: u32 = 3;

/// What a handler returns. An error, a panic, or a return before it was asked to stop makes the
/// lease run again after a backoff. Only [`Lease::finish`] ends the work for good.
pub type HandlerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

impl LossReason {
    fn label(self) -> Option<&'static str> {
        match self {
            Self::Lapsed => Some("lapsed"),
            Self::HandoffTimedOut => Some("handoff-timed-out"),
            Self::Superseded => Some("superseded"),
            Self::Released => None,
        }
    }
}

/// One holding of one key. Clones share it, and dropping them releases nothing: the holding ends
/// when the handler returns.
///
/// While [`is_held`](Self::is_held) is true here, it is true in no other process. That says nothing
/// of a moment later, since a process can be paused at any point. To protect a resource against
/// that too, send it the [`token`](Self::token) and have it refuse lower ones.
#[derive(Clone)]
pub struct Lease(Arc<Holding>);

struct Holding {
    spec: LeaseSpec,
    state: Watched<HoldingState>,
    checkpoint: Mutex<Option<Checkpoint>>,
    load: Mutex<LoadMeter>,
    metrics: Mutex<NamedMetrics>,
    progress: Mutex<StallDetector>,
    /// Notified when the backlog rises from zero.
    work_waits: Notify,
    /// Whether the handler has had a success.
    succeeded: Watched<bool>,
    requests: Mailbox,
    /// How long a sidecar's client may rely on the lease without hearing from this process.
    client_term: Mutex<Option<Duration>>,
    edits: Watched<Edits>,
    runs: ScheduledRuns,
}

impl Lease {
    /// The piece of work.
    pub fn key(&self) -> &Key {
        &self.0.spec.key
    }

    /// The fencing token of this holding.
    pub fn token(&self) -> Token {
        self.0.spec.token
    }

    /// The lease's labels, as they were when it was taken. See also
    /// [`current_labels`](Self::current_labels).
    pub fn labels(&self) -> &Labels {
        &self.0.spec.labels
    }

    /// Where to resume: the latest checkpoint, whichever holder made it.
    ///
    /// It makes no call to the store. When the handler starts, it is the stored checkpoint, and then
    /// it follows [`checkpoint`](Self::checkpoint). It may lag behind those that the handler commits
    /// in its own transactions, so it cannot tell whether one committed. The next run's can.
    pub fn last_checkpoint(&self) -> Option<Checkpoint> {
        lock(&self.0.checkpoint).clone()
    }

    /// Whether this process holds the lease at this moment, by its own clock. Once false, always
    /// false. It makes no call to the store.
    pub fn is_held(&self) -> bool {
        self.state().loss().is_none() && self.deadline().is_in_future()
    }

    /// Whether it is time to stop, because the lease is wanted elsewhere or is lost.
    pub fn is_stop_requested(&self) -> bool {
        self.state() != HoldingState::Running || !self.is_held()
    }

    /// Completes when it is time to stop. Checkpoint, and return within the handoff timeout.
    ///
    /// It also completes if the lease is lost, so most handlers need watch nothing else.
    pub async fn stop_requested(&self) {
        self.await_state(|state| state != HoldingState::Running).await;
    }

    /// Completes when the lease is no longer held. Stop at once: the handler's future is dropped
    /// within the stopping margin, and then another process may start.
    pub async fn lost(&self) -> LossReason {
        self.await_loss().await.0
    }

    /// Stores how far the work has come. Once this succeeds, every later holder starts from here
    /// or further on.
    ///
    /// # Errors
    /// [`Error::NotHolder`] means stop. [`Error::StoreUnavailable`] means that the lease is still
    /// held and the checkpoint may or may not be stored; it can never overtake a later one.
    /// In a handler that also checkpoints in transactions, let this return before one begins.
    pub async fn checkpoint(&self, value: impl AsRef<str>) -> Result<()> {
        self.ask(LeaseUpdate::Checkpoint(Checkpoint::new(value)?)).await
    }

    /// Marks the work as done for good, so that it never runs again and its children may start.
    /// The handler is then asked to stop. The errors are those of [`checkpoint`](Self::checkpoint).
    pub async fn finish(&self) -> Result<()> {
        self.ask(LeaseUpdate::Finish).await
    }

    /// Asks for another worker to have the lease. The handler is asked to stop, and this worker
    /// declines the key for one lease duration.
    pub fn give_back(&self) {
        self.0.state.update(|state| *state = state.after_stop_request(true));
    }

    /// The holding then ends with no failure, and this worker may take the lease again.
    pub(crate) fn request_stop(&self) {
        self.0.state.update(|state| *state = state.after_stop_request(false));
    }

    /// Counts work done, in any unit that the whole fleet shares, such as bytes or records.
    /// Policies see a smoothed rate a second. Negative and non-finite amounts are ignored.
    pub fn record_load(&self, amount: f64) {
        if let Ok(now) = self.deadline().check() {
            lock(&self.0.load).record(amount, now);
            if amount > 0.0 {
                lock(&self.0.progress).advance(now);
            }
        }
    }

    /// Says how much work is waiting, in any unit. If some waits for three lease durations with no
    /// new checkpoint, no load recorded and no smaller backlog, operators see the lease as stalled.
    /// Operators and policies see it as the lease's `backlog`.
    pub fn report_backlog(&self, waiting: u64) {
        if let Ok(now) = self.deadline().check() {
            let mut progress = lock(&self.0.progress);
            let was_idle = progress.waiting_since().is_none();
            progress.report_backlog(waiting, now);
            if was_idle && waiting > 0 {
                self.0.work_waits.notify_one();
            }
        }
    }

    /// A shard's backlog, with the age of its oldest record.
    #[allow(dead_code, reason = "only the Kinesis reader uses it")]
    pub(crate) fn report_lag(&self, waiting: u64, behind: Duration, retention: Duration) {
        self.report_backlog(waiting);
        if let Ok(measured_at) = self.deadline().check() {
            lock(&self.0.progress).report_time_behind(TimeBehind {
                behind,
                retention,
                measured_at,
            });
        }
    }

    /// Until its reader learns better, this holding is as far behind as the failed one before it.
    pub(crate) fn inherit_time_behind(&self, failed: &Self) {
        let time_behind = lock(&failed.0.progress).time_behind.clone();
        lock(&self.0.progress).time_behind = time_behind;
    }

    /// As it was last reported or inherited, and with the time since.
    #[allow(dead_code, reason = "only the Kinesis reader uses it")]
    pub(crate) fn time_behind(&self) -> Option<Duration> {
        let now = self.deadline().check().ok()?;
        lock(&self.0.progress).time_behind.as_ref().map(|it| it.at(now))
    }

    /// `None` until its handler has reported a backlog.
    pub(crate) fn lag(&self, now: Instant) -> Option<Lag> {
        lock(&self.0.progress).lag(now)
    }

    /// Gives policies a measurement of this lease, such as the memory that it takes. It stands until
    /// it is set again or the holding ends.
    ///
    /// # Errors
    /// If the value is not finite, the name is invalid or built in, as `backlog` is, or the lease
    /// has eight others.
    pub fn set_metric(&self, name: &str, value: f64) -> Result<()> {
        lock(&self.0.metrics).set(name, value)
    }

    /// Those that its handler has named.
    pub(crate) fn metrics(&self) -> Vec<(String, f64)> {
        lock(&self.0.metrics).0.clone()
    }

    pub(crate) fn is_stalled(&self, now: Instant, lease_duration: Duration) -> bool {
        let patience = lease_duration * STALL_AFTER;
        lock(&self.0.progress).is_stalled(now, patience) || self.is_overdue(now, patience)
    }

    /// Brings [`last_checkpoint`](Self::last_checkpoint) up to date with the transactions that have
    /// committed. The errors are those of [`checkpoint`](Self::checkpoint).
    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) async fn reload(&self) -> Result<()> {
        self.ask_through(&self.0.requests, None).await
    }

    /// Gives this holding an address of its own. The errors are those of
    /// [`checkpoint`](Self::checkpoint).
    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) async fn set_address(&self, address: Address) -> Result<()> {
        self.ask(LeaseUpdate::Address(address)).await
    }

    /// Some work is done that will not be repeated, so the lease is no longer failing.
    pub(crate) fn record_success(&self) {
        if let Ok(now) = self.deadline().check() {
            let mut progress = lock(&self.0.progress);
            progress.advance(now);
            progress.last_success = Some(now);
            self.0.succeeded.update(|succeeded| *succeeded = true);
        }
    }

    pub(crate) fn deadline(&self) -> &Deadline {
        &self.0.spec.deadline
    }

    pub(crate) fn timing(&self) -> Timing {
        self.0.spec.timing
    }

    pub(crate) fn handoff_timeout(&self) -> Duration {
        self.0.spec.handoff_timeout
    }

    /// A client's term never reaches past a lapse or a handoff timeout, since those are known in
    /// advance. Being superseded is not, so the row is then kept until the term has run out.
    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) fn set_client_term(&self, term: Option<Duration>) {
        *lock(&self.0.client_term) = term;
    }

    pub(crate) fn load_meter(&self) -> &Mutex<LoadMeter> {
        &self.0.load
    }

    fn state(&self) -> HoldingState {
        self.0.state.get()
    }

    /// Also completes at a lapse.
    async fn await_state(&self, wanted: impl Fn(HoldingState) -> bool) {
        tokio::select! {
            biased;
            () = self.deadline().lapsed() => {}
            () = self.0.state.wait_until(move |&state| wanted(state)) => {}
        }
    }

    /// With the time of the loss, since a task that was held up learns of it late.
    pub(crate) async fn await_loss(&self) -> (LossReason, Instant) {
        self.await_state(|state| state.loss().is_some()).await;
        self.end(LossReason::Lapsed)
    }

    /// The first loss stands, and a lapse counts from its deadline.
    fn end(&self, reason: LossReason) -> (LossReason, Instant) {
        let loss = match self.deadline().check() {
            Ok(now) => (reason, now),
            Err(at) => (LossReason::Lapsed, at),
        };
        self.0.state.update(|state| {
            state.loss().unwrap_or_else(|| {
                let (reason, at) = loss;
                *state = HoldingState::Ended { reason, at, given_back: state.was_given_back() };
                metrics::holding_ended(reason.label());
                loss
            })
        })
    }

    async fn ask(&self, update: LeaseUpdate) -> Result<()> {
        self.ask_through(&self.0.requests, Some(update)).await
    }

    /// Sends the protocol an update, and awaits its reply for as long as the lease is held.
    pub(crate) async fn ask_through<U>(
        &self,
        mailbox: &Mailbox<U>,
        update: Option<U>,
    ) -> Result<()> {
        // A handler that retries in a tight loop must still yield, or it could never be dropped.
        tokio::task::coop::consume_budget().await;
        let (reply, mut answer) = oneshot::channel();
        let exchange = async {
            mailbox.send(UpdateRequest { update, reply }).await;
            (&mut answer).await.ok()
        };
        let reason = tokio::select! {
            biased;
            reason = self.lost() => reason,
            Some(outcome) = exchange => return outcome,
        };
        // A finish makes the handler return, which can happen before another task reads its reply.
        match (reason, answer.try_recv()) {
            (LossReason::Released, Ok(Ok(()))) => Ok(()),
            _ => Err(Error::NotHolder { key: self.key().clone(), reason }),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (out.debug_struct("Lease").field("key", self.key()))
            .field("token", &self.token().get())
            .field("held", &self.is_held())
            .finish_non_exhaustive()
    }
}
