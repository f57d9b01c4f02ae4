//! The in-memory store, behind wires that delay, drop, throttle and reorder.

use std::collections::BTreeMap;
use std::slice::from_ref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use leasehold::store::{
    Backend, Change, Collection, Condition, Epoch, HintSender, Kind, Limits, Page, Row, StoreError,
    StoreResult, Written,
};
use leasehold::unstable::Executor;
use serde_json::Value;

use super::D;
use super::checker::Checker;
use super::hints::Hints;
use super::scheduler::{NETWORK, ProcessId, Scheduler};

/// No write lands later than this after it was sent, unless [`Outage::Delay`] holds it back.
pub const LATEST_LANDING: Duration = Duration::from_millis(D.as_millis() as u64 * 17 / 4);

/// How one process's calls fare. Each number is a probability.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weather {
    pub slow: f64,
    pub lose_request: f64,
    pub lose_reply: f64,
    /// A write lands long after its caller has given up.
    pub land_late: f64,
    pub throttle: f64,
    pub short_pages: bool,
    /// Every reply takes almost as long as a call may.
    pub fading: bool,
    pub outage: Option<Outage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Errors,
    /// Calls hang, and nothing says why.
    Silence,
    /// Only the listing of members fails, so beats go on and rounds do not.
    Rounds,
    /// Each write fails at once, and lands after this long.
    Delay(Duration),
}

/// A write that the store applied.
pub struct Applied {
    pub by: ProcessId,
    pub kind: Kind,
    pub key: String,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl Applied {
    pub fn was(&self, name: &str) -> Option<&Value> {
        self.before.as_ref()?.0.get(name)
    }

    pub fn is(&self, name: &str) -> Option<&Value> {
        self.after.as_ref()?.0.get(name)
    }

    pub fn changed(&self, kind: Kind, name: &str) -> bool {
        self.kind == kind && self.after.is_some() && self.was(name) != self.is(name)
    }

    pub fn keeps_the_version(&self) -> bool {
        let is_same = |name| self.was(name) == self.is(name);
        is_same("incarnation") && is_same("version")
    }

    pub fn is_beat(&self) -> bool {
        self.changed(Kind::Members, "beats")
    }

    pub fn is_assignment(&self) -> bool {
        self.before.is_some() && self.changed(Kind::Members, "assignment_version")
    }

    pub fn is_take(&self) -> bool {
        self.changed(Kind::Leases, "token")
    }

    pub fn is_checkpoint(&self) -> bool {
        self.changed(Kind::Leases, "checkpoint")
    }

    pub fn is_release(&self) -> bool {
        self.changed(Kind::Leases, "holder") && self.is("holder").is_none()
    }
}

/// What a scenario does about an applied write.
pub enum Reply {
    Deliver,
    Lose,
}

type Hook = Box<dyn FnMut(&Applied) -> Reply + Send>;
type Router = Box<dyn FnMut(&Call) -> Option<Fate> + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    GetMany,
    List,
    Write,
    Delete,
}

/// A call to the store, as it is sent.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Duration,
    pub by: ProcessId,
    pub verb: Verb,
    pub kind: Kind,
    pub keys: Vec<String>,
    /// Empty unless it is a write.
    pub change: Change,
}

#[derive(Clone)]
pub struct Network {
    pub scheduler: Scheduler,
    pub rows: Arc<dyn Backend>,
    /// When each epoch began. A store that has had none has no epochs.
    pub epochs: Arc<Mutex<Vec<Duration>>>,
    pub hints: Hints,
    pub limits: Arc<Mutex<Limits>>,
    pub checker: Checker,
    pub weather: Arc<Mutex<BTreeMap<ProcessId, Weather>>>,
    pub hook: Arc<Mutex<Option<Hook>>>,
    pub router: Arc<Mutex<Option<Router>>>,
    /// How often each process has asked for a list of the members.
    pub member_listings: Arc<Mutex<BTreeMap<ProcessId, u64>>>,
    /// How often each has asked for some members by their ids.
    pub member_probes: Arc<Mutex<BTreeMap<ProcessId, u64>>>,
}

/// One process's way to the store.
#[derive(Clone)]
pub struct Wire(pub Network, pub ProcessId);

/// When a request reaches the store, and when its reply reaches the caller. `None` is never.
#[derive(Clone, Default)]
pub struct Fate {
    lands_after: Option<Duration>,
    answered_after: Option<Duration>,
    /// If no answer comes, the caller gets an error at once, and not a timeout.
    reset: bool,
    /// That error is one that will not pass.
    denied: bool,
    /// Runs in the caller's task, as it receives the reply.
    on_answer: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Fate {
    pub fn fails() -> Self {
        Self { reset: true, ..Self::default() }
    }

    pub fn denied() -> Self {
        Self { denied: true, ..Self::fails() }
    }

    /// It fails at once, and lands all the same.
    pub fn lands_late(after: Duration) -> Self {
        Self { lands_after: Some(after), ..Self::fails() }
    }

    pub fn slow_request(there: Duration) -> Self {
        Self { lands_after: Some(there), ..Self::slow_reply(Duration::ZERO) }
    }

    pub fn slow_reply(back: Duration) -> Self {
        Self { lands_after: Some(Duration::ZERO), answered_after: Some(back), ..Self::default() }
    }

    pub fn on_answer(self, act: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_answer: Some(Arc::new(act)), ..self }
    }
}

impl Wire {
    fn weather(&self) -> Weather {
        self.0.weather.lock().unwrap().get(&self.1).copied().unwrap_or_default()
    }

    pub fn fate(&self, is_write: bool, lists_members: bool) -> Fate {
        let (weather, mut rng) = (self.weather(), self.0.scheduler.rng());
        let mut leg = || match rng.f64() < weather.slow {
            true => (D / 5).mul_f64(rng.f64()),
            false => Duration::from_micros(rng.u64(500..15_000)),
        };
        let (there, back) = (leg(), leg());
        let back = if weather.fading { D * 23 / 100 } else { back };
        let (lands_after, answered_after, reset) = match weather.outage {
            Some(Outage::Errors) => (None, None, true),
            Some(Outage::Rounds) if lists_members => (None, None, true),
            Some(Outage::Delay(delay)) if is_write => (Some(delay), None, true),
            Some(Outage::Silence) => (None, None, false),
            _ if rng.f64() < weather.throttle => (None, None, true),
            _ if rng.f64() < weather.lose_request => (None, None, false),
            _ if is_write && rng.f64() < weather.land_late => {
                let longest = if rng.bool() { D } else { LATEST_LANDING - D / 4 };
                (Some(D / 4 + longest.mul_f64(rng.f64())), None, rng.bool())
            }
            _ if rng.f64() < weather.lose_reply => (Some(there), None, rng.bool()),
            _ => (Some(there), Some(back), false),
        };
        Fate { lands_after, answered_after, reset, ..Fate::default() }
    }

    /// What a scenario decides for this call, or else what the weather does.
    fn route(&self, verb: Verb, kind: Kind, keys: &[String], change: Option<&Change>) -> Fate {
        let is_write = matches!(verb, Verb::Write | Verb::Delete);
        let drawn = self.fate(is_write, verb == Verb::List && kind == Kind::Members);
        let mut router = self.0.router.lock().unwrap();
        let Some(router) = router.as_mut() else { return drawn };
        let (at, change) = (self.0.scheduler.now(), change.cloned().unwrap_or_default());
        router(&Call { at, by: self.1, verb, kind, keys: keys.to_vec(), change }).unwrap_or(drawn)
    }

    /// The request travels in a task of its own, so it lands even if its sender has since crashed.
    pub async fn send<T: Send + 'static>(
        &self,
        fate: Fate,
        serve: impl FnOnce(&Self) -> (StoreResult<T>, Reply) + Send + 'static,
    ) -> StoreResult<T> {
        let (scheduler, wire) = (&self.0.scheduler, self.clone());
        let (reply, answer) = tokio::sync::oneshot::channel();
        if let Some(lands_after) = fate.lands_after {
            scheduler.spawn(NETWORK, Executor::Protocol, async move {
                wire.0.scheduler.sleep(lands_after).await;
                if let ((outcome, Reply::Deliver), Some(back)) = (serve(&wire), fate.answered_after)
                {
                    wire.0.scheduler.sleep(back).await;
                    reply.send(outcome).ok();
                }
            });
        }
        if fate.reset {
            scheduler.sleep(Duration::from_millis(5)).await;
            return Err(match fate.denied {
                true => StoreError::Unusable("denied".into()),
                false => StoreError::Unavailable("throttled or reset".into()),
            });
        }
        match answer.await {
            Ok(outcome) => {
                fate.on_answer.iter().for_each(|act| act());
                outcome
            }
            Err(_) => std::future::pending().await,
        }
    }

    fn epoch_now(&self) -> Option<Epoch> {
        let epochs = self.0.epochs.lock().unwrap();
        Some(Epoch::new(epochs.len() as u64, self.0.scheduler.now() - *epochs.last()?))
    }

    fn row(&self, from: &Collection, key: &str) -> Option<Row> {
        at_once(self.0.rows.get(from, key)).unwrap()
    }

    fn applied(
        &self,
        to: &Collection,
        key: String,
        before: Option<Row>,
        after: Option<Row>,
    ) -> Reply {
        let applied = Applied { by: self.1, kind: to.kind, key, before, after };
        self.0.checker.applied(&applied);
        self.0.hook.lock().unwrap().as_mut().map_or(Reply::Deliver, |hook| hook(&applied))
    }
}

pub fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the in-memory store never waits")
}

#[async_trait]
impl Backend for Wire {
    async fn connect(&self) -> StoreResult<Arc<dyn Backend>> {
        Ok(Arc::new(self.clone()))
    }

    async fn notify(&self, channel: &str, hint: &str) {
        if self.weather().outage.is_none() {
            self.0.hints.notify(channel, hint).await;
        }
    }

    async fn watch(&self, channel: &str, hints: HintSender) {
        self.0.hints.watch(channel, hints).await;
    }

    fn limits(&self) -> Limits {
        *self.0.limits.lock().unwrap()
    }

    async fn epoch(&self) -> StoreResult<Option<Epoch>> {
        if self.epoch_now().is_none() {
            return Ok(None);
        }
        self.send(self.fate(false, false), |wire| (Ok(wire.epoch_now()), Reply::Deliver)).await
    }

    async fn get(&self, from: &Collection, key: &str) -> StoreResult<Option<Row>> {
        let (from, key) = (from.clone(), key.to_owned());
        let fate = self.route(Verb::Get, from.kind, from_ref(&key), None);
        self.send(fate, move |wire| (Ok(wire.row(&from, &key)), Reply::Deliver)).await
    }

    async fn get_many(
        &self,
        from: &Collection,
        keys: &[String],
    ) -> StoreResult<BTreeMap<String, Row>> {
        *self.0.member_probes.lock().unwrap().entry(self.1).or_default() +=
            u64::from(from.kind == Kind::Members);
        let fate = self.route(Verb::GetMany, from.kind, keys, None);
        let (from, keys) = (from.clone(), keys.to_vec());
        let serve =
            move |wire: &Self| (at_once(wire.0.rows.get_many(&from, &keys)), Reply::Deliver);
        self.send(fate, serve).await
    }

    async fn list(
        &self,
        from: &Collection,
        cursor: Option<&str>,
        limit: usize,
    ) -> StoreResult<Page> {
        let limit =
            if self.weather().short_pages { self.0.scheduler.rng().usize(1..6) } else { limit };
        let lists_members = from.kind == Kind::Members;
        *self.0.member_listings.lock().unwrap().entry(self.1).or_default() +=
            u64::from(lists_members);
        let fate = self.route(Verb::List, from.kind, &[], None);
        let (from, cursor) = (from.clone(), cursor.map(str::to_owned));
        let serve = move |wire: &Self| {
            (at_once(wire.0.rows.list(&from, cursor.as_deref(), limit)), Reply::Deliver)
        };
        self.send(fate, serve).await
    }

    async fn write(
        &self,
        to: &Collection,
        key: &str,
        condition: &Condition,
        change: &Change,
    ) -> StoreResult<Written> {
        let (to, key, condition, change) =
            (to.clone(), key.to_owned(), condition.clone(), change.clone());
        let fate = self.route(Verb::Write, to.kind, from_ref(&key), Some(&change));
        self.send(fate, move |wire| {
            if condition.epoch().is_some_and(|id| Some(id) != wire.epoch_now().map(|it| it.id)) {
                return (Ok(Written::Refused(None)), Reply::Deliver);
            }
            let before = wire.row(&to, &key);
            if to.kind == Kind::Members && before.is_some() && change.touches("assignment") {
                wire.0.checker.assignment_arrived(wire.1);
            }
            let outcome = at_once(wire.0.rows.write(&to, &key, &condition, &change));
            let reply = match &outcome {
                Ok(Written::Applied(after)) => wire.applied(&to, key, before, Some(after.clone())),
                _ => {
                    wire.0.checker.refused();
                    Reply::Deliver
                }
            };
            (outcome, reply)
        })
        .await
    }

    async fn delete(
        &self,
        from: &Collection,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        let (from, key, condition) = (from.clone(), key.to_owned(), condition.clone());
        let fate = self.route(Verb::Delete, from.kind, from_ref(&key), None);
        self.send(fate, move |wire| {
            let before = wire.row(&from, &key);
            let outcome = at_once(wire.0.rows.delete(&from, &key, &condition));
            let deleted = before.is_some() && matches!(outcome, Ok(true));
            (outcome, if deleted { wire.applied(&from, key, before, None) } else { Reply::Deliver })
        })
        .await
    }
}
