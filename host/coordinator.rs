//! [`Coordinator`]: the library's handle on one worker of a fleet, which may also lead it.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::fleet::rows::{Report, check_format};
use crate::leader::{Elector, KeySource};
use crate::lease::{Address, Handler, Prepare, WarmUp, boxed, boxed_with_prepare};
use crate::member::{DEFAULT_LEASE_DURATION, Member, Timing, default_name};
use crate::names::{Labels, WorkerName, check_attribute_name, check_labels};
use crate::policy::Sandbox;
use crate::runtime::{Env, Executor};
use crate::store::Client;
use crate::worker::{
    Election, FileGauge, LocalState, WarmUpConfig, Worker, WorkerConfig, WorkerHealth,
};
use crate::{Admin, Error, HandlerResult, Lease, Result, Store};

pub(crate) const DEFAULT_HANDOFF_TIMEOUT: Duration = Duration::from_secs(20);
const DEFAULT_PREPARE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PREPARE_TIMEOUT: Duration = Duration::from_hours(24);
const DEFAULT_MAX_WARM_UPS: u32 = 16;
const MAX_METRICS: usize = 32;

/// What a worker or a leader runs on. The simulation gives its own.
pub(crate) type Surroundings = (Env, Arc<Sandbox>);

pub(crate) fn given_or_real(given: Option<Surroundings>) -> Result<Surroundings> {
    match given {
        Some(given) => Ok(given),
        None => Ok((Env::with_own_threads()?, Sandbox::shared())),
    }
}

/// One worker. It runs a handler for each lease that the fleet gives it, and may lead the fleet.
///
/// Dropping it starts a graceful shutdown, but only [`shutdown`](Self::shutdown) waits for one.
/// If the process exits first, its leases move after one lease duration.
#[must_use = "a coordinator leaves the fleet when it is dropped"]
pub struct Coordinator {
    worker: Worker,
    admin: Admin,
    left: CancellationToken,
}

impl Coordinator {
    /// Starts to describe a worker of the fleet in `store`.
    pub fn builder(store: Store) -> Builder {
        Builder {
            store,
            name: None,
            labels: Labels::new(),
            capacity: 1.0,
            max_leases: None,
            lease_duration: DEFAULT_LEASE_DURATION,
            stop_margin: None,
            handoff_timeout: DEFAULT_HANDOFF_TIMEOUT,
            restart_grace: Duration::ZERO,
            address: None,
            prepare_timeout: DEFAULT_PREPARE_TIMEOUT,
            max_warm_ups: DEFAULT_MAX_WARM_UPS,
            key_source: None,
            stream_catalog: None,
            file_gauge: None,
            surroundings: None,
        }
    }

    /// This worker's name.
    pub fn name(&self) -> &WorkerName {
        &self.worker.config.name
    }

    /// The whole fleet: list all leases, add and remove keys, pause, rewind, pin, drain, swap policies.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// The leases that this worker holds now, in the order of their keys.
    pub fn held(&self) -> Vec<Lease> {
        self.worker.state().leases().cloned().collect()
    }

    /// The lease for this key, if this worker holds it now.
    pub fn lease(&self, key: &str) -> Option<Lease> {
        self.worker.state().lease(key).cloned()
    }

    /// This worker's health now. It makes no call to the store, so it suits a liveness probe.
    pub fn health(&self) -> WorkerHealth {
        self.worker.health()
    }

    /// Waits until [`health`](Self::health) differs from `known`, and returns it. A state that
    /// lasts less than a quarter of a beat may be missed.
    pub async fn health_changed(&self, known: &WorkerHealth) -> WorkerHealth {
        // It polls, because a protocol thread that is stuck can send no notice.
        loop {
            match self.health() {
                health if health != *known => return health,
                _ => self.worker.client.env.sleep(self.worker.config.timing.retry()).await,
            }
        }
    }

    /// Reports a measurement of this worker to policies. One named `cpu` replaces the built-in one.
    pub fn set_metric(&self, name: &str, value: f64) -> Result<()> {
        check_attribute_name("metric name", name)?;
        let metrics = &mut self.worker.state().metrics;
        if !value.is_finite() {
            return Err(Error::Invalid(format!("the metric {name:?} must be a finite number")));
        } else if metrics.len() >= MAX_METRICS && !metrics.contains_key(name) {
            return Err(Error::Invalid(format!(
                "a worker may report at most {MAX_METRICS} metrics"
            )));
        }
        metrics.insert(name.to_owned(), value);
        Ok(())
    }

    /// Keeps the leases that this worker holds, and takes no more.
    pub fn stop_taking(&self) {
        self.worker.state().closed = true;
    }

    /// Hands every lease over, and leaves the fleet. This takes the time that the handlers need,
    /// which is at most the handoff timeout and the stopping margin. On a store without hints it
    /// takes about three beats more.
    ///
    /// A worker that prepares first waits for its receivers to warm up, for one prepare timeout at
    /// most. One with an address stays for three beats at the end, so stop its server after this.
    pub async fn shutdown(&self) {
        self.worker.leaving.cancel();
        self.left.cancelled().await;
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.worker.leaving.cancel();
    }
}

impl fmt::Debug for Coordinator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Coordinator").field("name", self.name()).finish_non_exhaustive()
    }
}

impl Election for Elector {
    fn run<'a>(
        &'a self,
        member: &'a Arc<Member>,
        expect_assignment: &'a Notify,
    ) -> BoxFuture<'a, ()> {
        Box::pin(self.campaign(member, expect_assignment))
    }

    fn add_to(&self, report: &mut Report) {
        Elector::add_to(self, report);
    }
}

/// The settings of a [`Coordinator`]. They are checked by [`start`](Self::start).
#[derive(Clone)]
#[must_use]
pub struct Builder {
    store: Store,
    pub(crate) name: Option<String>,
    labels: Labels,
    capacity: f64,
    max_leases: Option<u32>,
    lease_duration: Duration,
    stop_margin: Option<Duration>,
    handoff_timeout: Duration,
    restart_grace: Duration,
    address: Option<String>,
    prepare_timeout: Duration,
    max_warm_ups: u32,
    pub(crate) key_source: Option<Arc<dyn KeySource>>,
    pub(crate) stream_catalog: Option<Arc<dyn crate::admin::StreamCatalog>>,
    pub(crate) file_gauge: Option<FileGauge>,
    pub(crate) surroundings: Option<Surroundings>,
}

impl Builder {
    /// What people, pins and drains call this worker. By default, the host's name and the process id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A fact about this worker for policies, such as its zone or version.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Its size relative to the other workers. 1 by default.
    pub fn capacity(self, capacity: f64) -> Self {
        Self { capacity, ..self }
    }

    /// The most leases that it will hold, whatever a policy or a pin says. No limit by default.
    pub fn max_leases(self, cap: u32) -> Self {
        Self { max_leases: Some(cap), ..self }
    }

    /// How long this worker must be silent before its leases move: 10 s by default, from 200 ms to
    /// an hour. It writes one beat in each tenth of that. Workers of one fleet may differ.
    pub fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    /// How long a handler has to stop once its lease is lost, before another process may start.
    /// A tenth of the lease duration by default, and at most half of it.
    pub fn stop_margin(self, margin: Duration) -> Self {
        Self { stop_margin: Some(margin), ..self }
    }

    /// How long a handler has to stop when asked, before its lease is revoked. 20 s by default.
    pub fn handoff_timeout(self, handoff_timeout: Duration) -> Self {
        Self { handoff_timeout, ..self }
    }

    /// While this worker leads, how long it keeps the leases of one that is gone for a successor of
    /// the same name. They do not run meanwhile. Zero by default.
    pub fn restart_grace(self, restart_grace: Duration) -> Self {
        Self { restart_grace, ..self }
    }

    /// Where this worker takes requests, such as `http://10.0.0.7:8080`. A
    /// [`Directory`](crate::Directory) gives it for each lease that the worker holds.
    ///
    /// It has up to 256 bytes and no path, and is not `0.0.0.0`. Its scheme is `http` if it is left
    /// out, and may be `https`, or `h2c` for a server that speaks only HTTP/2.
    pub fn address(self, address: impl Into<String>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// How long one call of `prepare` may take. It is also how long this worker waits for others'
    /// warm-ups when it shuts down. 30 s by default, and at most 24 hours.
    pub fn prepare_timeout(self, prepare_timeout: Duration) -> Self {
        Self { prepare_timeout, ..self }
    }

    /// How many calls of `prepare` may run at once. 16 by default.
    pub fn max_warm_ups(self, max_warm_ups: u32) -> Self {
        Self { max_warm_ups, ..self }
    }

    /// Joins the fleet, and calls `handler` on the current tokio runtime for each lease it is given.
    ///
    /// A handler should work until [`Lease::stop_requested`] and then return. If it returns before
    /// that, fails or panics, it is called again after a backoff, under a new token.
    pub async fn start<H, F>(self, handler: H) -> Result<Coordinator>
    where
        H: Fn(Lease) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        self.start_boxed(boxed(handler), None).await
    }

    /// As [`start`](Self::start), but before a planned move to this worker it calls `prepare`, while
    /// the giver works on. The handler gets what that built, or `None` on a cold start, as after a
    /// failover.
    ///
    /// The future of `prepare` is dropped at its timeout, and when the plan changes. If it fails, the
    /// lease stays where it is, or moves cold if the giver must go.
    ///
    /// ```no_run
    /// # use leasehold::{Coordinator, Lease, Store, WarmUp};
    /// # async fn load(key: &str) -> std::io::Result<Vec<u8>> { Ok(Vec::new()) }
    /// # async fn example(store: Store) -> leasehold::Result<()> {
    /// let prepare = async |warm_up: WarmUp| Ok(load(warm_up.key()).await?);
    /// let handler = async |lease: Lease, prepared: Option<Vec<u8>>| {
    ///     let cache = match prepared {
    ///         Some(cache) => cache,
    ///         None => load(lease.key()).await?,
    ///     };
    ///     // Bring the cache up to `lease.last_checkpoint()`, and work.
    ///     lease.stop_requested().await;
    ///     Ok(())
    /// };
    /// let worker = Coordinator::builder(store).start_with_prepare(prepare, handler).await?;
    /// # Ok(()) }
    /// ```
    pub async fn start_with_prepare<T, P, PF, H, HF>(
        self,
        prepare: P,
        handler: H,
    ) -> Result<Coordinator>
    where
        T: Send + 'static,
        P: Fn(WarmUp) -> PF + Send + Sync + 'static,
        PF: Future<Output = Result<T, Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
        H: Fn(Lease, Option<T>) -> HF + Send + Sync + 'static,
        HF: Future<Output = HandlerResult> + Send + 'static,
    {
        let (handler, prepare) = boxed_with_prepare(prepare, handler);
        self.start_boxed(handler, Some(prepare)).await
    }

    async fn start_boxed(self, handler: Handler, prepare: Option<Prepare>) -> Result<Coordinator> {
        let (name, timing) = self.check()?;
        let address = self.address.as_ref().map(Address::new).transpose()?;
        let warm_ups = prepare.map(|prepare| WarmUpConfig {
            prepare,
            timeout: self.prepare_timeout,
            max_at_once: self.max_warm_ups as usize,
        });
        let (env, sandbox) = given_or_real(self.surroundings)?;
        let store = self.store;
        let admin = Admin::new(store.clone(), timing, env.clone(), Arc::clone(&sandbox))
            .with_catalog(self.stream_catalog);
        check_format(admin.client(), true).await?;
        admin.client().check_permissions().await?;

        let client = |backend| Client::new(backend, &store.app, env.clone(), timing.call_timeout());
        let Self { labels, capacity, max_leases, handoff_timeout, restart_grace, .. } = self;
        let elector = Elector {
            client: client(store.backend.connect().await?),
            sandbox,
            restart_grace,
            key_source: self.key_source,
            leaving: CancellationToken::new(),
            policy_health: Mutex::default(),
        };
        let worker = Worker {
            client: elector.client.clone(),
            heartbeat_client: client(store.backend.connect().await?),
            leaving: elector.leaving.clone(),
            config: Arc::new(WorkerConfig {
                name,
                labels,
                capacity,
                max_leases,
                timing,
                handoff_timeout,
                address,
                handler,
                warm_ups,
                election: Box::new(elector),
                file_gauge: self.file_gauge,
            }),
            state: Arc::new(Mutex::new(LocalState::new(timing))),
        };
        let coordinator =
            Coordinator { worker: worker.clone(), admin, left: CancellationToken::new() };

        // A client's connections live on the executor that first uses them, so even joining runs there.
        let (joined, outcome) = tokio::sync::oneshot::channel();
        let left = coordinator.left.clone().drop_guard();
        env.spawn_detached(Executor::Protocol, async move {
            let _left = left;
            let member = worker.join().await;
            let _ = joined.send(member.as_ref().map(drop).map_err(Clone::clone));
            if let Ok(member) = member {
                worker.run(member).await;
            }
        });
        outcome.await.map_err(|_| Error::protocol_stopped())??;
        Ok(coordinator)
    }

    /// Checks the settings without touching the store.
    pub(crate) fn check(&self) -> Result<(WorkerName, Timing)> {
        check_labels(&self.labels)?;
        let fault = if !(1e-6..=1e6).contains(&self.capacity) {
            "the capacity must be a number between 0.000001 and 1000000; 1 is an ordinary worker"
        } else if self.max_leases == Some(0) {
            "a cap of 0 leases would keep this worker idle; give at least 1, or no cap"
        } else if self.handoff_timeout.is_zero() {
            "a handoff timeout of 0 would give no handler time to stop; give it some time, such as 20s"
        } else if !(Duration::from_millis(1)..=MAX_PREPARE_TIMEOUT).contains(&self.prepare_timeout)
        {
            "the prepare timeout must be above zero and at most 24h, such as 30s"
        } else if self.max_warm_ups == 0 {
            "a cap of 0 warm-ups would let no lease move here; give at least 1"
        } else {
            let name = self.name.clone().unwrap_or_else(default_name);
            return Ok((
                WorkerName::new(name)?,
                Timing::new(self.lease_duration, self.stop_margin)?,
            ));
        };
        Err(Error::Invalid(fault.into()))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}
