//! Every operation on a fleet, written once for the library, REST and the command line.

mod activation;
mod backlog;
mod describe;
mod drains;
mod editing;
mod filter;
mod fleet_snapshot;
mod health;
mod history;
mod import;
mod info;
mod key_sync;
mod keys;
mod labels;
mod lease_operations;
mod listed_lease;
mod native_fleet;
mod old_workers;
#[cfg(feature = "http")]
pub(crate) mod operation;
mod policies;
mod pools;
mod queries;
mod replay;
mod requirements;
mod rewind;
mod schedules;
mod settings;
mod shards;
pub(crate) mod spelling;
mod status;
mod stream_catalog;
mod ttl_cache;
mod unmet_requirements;
pub(crate) mod wording;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};

pub use self::activation::ActivationRecord;
pub use self::backlog::FleetBacklog;
pub(crate) use self::backlog::format_span;
pub use self::filter::{LeaseFilter, LeaseOrder};
pub(crate) use self::fleet_snapshot::{FleetSnapshot, FleetSource, RawSnapshot};
use self::history::Tally;
pub use self::history::{Explanation, Topic};
pub(crate) use self::import::ImportedLease;
pub use self::info::{LeaseInfo, LeaseState, Listing, WorkerInfo, WorkerState};
pub(crate) use self::key_sync::{KeyList, key_list};
pub use self::key_sync::{Relabelling, SyncPlan};
pub use self::keys::NewLease;
pub(crate) use self::keys::{Added, MAX_LEASES};
pub(crate) use self::labels::{LabelEdit, format_labels};
pub(crate) use self::listed_lease::ListedLease;
use self::native_fleet::NativeFleet;
pub use self::policies::PolicyInfo;
pub(crate) use self::queries::no_such_lease;
pub use self::replay::{ReplayPlan, ReplayedLease};
pub use self::schedules::{CurrentRun, ScheduleInfo};
pub use self::status::{
    Busiest, Concern, Drain, Health, LeaseCounts, PolicyState, PolicyStatus, Status,
};
pub(crate) use self::stream_catalog::{StreamCatalog, StreamHistory};
use self::ttl_cache::TtlCache;
use crate::directory::Directory;
use crate::fleet::rows::check_format;
use crate::history::{EventKind, EventLog, HistoryReader};
use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::permit::PoolInfo;
use crate::policy::Sandbox;
use crate::runtime::Env;
use crate::store::{Client, Store};
use crate::{Error, Result};

/// No lease depends on an operator's call, so it may take longer than the protocol's own.
const MIN_CALL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_OPERATOR_CHARS: usize = 128;

/// Inspects and changes a fleet through its store. It holds no lease, and needs no worker to be
/// running. Clones share one cache.
///
/// Each change is idempotent, so one that fails with
/// [`Error::StoreUnavailable`](crate::Error::StoreUnavailable) can be made again. The exception is
/// [`rollback_policy`](Self::rollback_policy). Changes reach the workers within a few beats.
#[derive(Clone)]
pub struct Admin {
    shared: Arc<AdminState>,
    operator: Option<Arc<str>>,
    progress: Option<Arc<dyn Fn(usize) + Send + Sync>>,
    catalog: Option<Arc<dyn StreamCatalog>>,
    tallies: Vec<Tally>,
}

struct AdminState {
    app: String,
    client: Client,
    timing: Timing,
    sandbox: Arc<Sandbox>,
    source: Arc<dyn FleetSource>,
    history: Mutex<HistoryReader>,
    fleet_snapshot: TtlCache<Arc<FleetSnapshot>>,
    event_log: TtlCache<Arc<EventLog>>,
    policies: TtlCache<Vec<PolicyInfo>>,
    pools: TtlCache<Vec<PoolInfo>>,
    directory: OnceCell<Directory>,
}

impl Admin {
    /// Fails if the store cannot be read, or is in a newer format.
    pub async fn open(store: Store) -> Result<Self> {
        Self::open_with(store, Timing::new(DEFAULT_LEASE_DURATION, None)?).await
    }

    /// What it shows is at most one beat of `timing` old.
    pub(crate) async fn open_with(store: Store, timing: Timing) -> Result<Self> {
        let admin = Self::new(store, timing, Env::on_current_runtime(), Sandbox::shared());
        check_format(admin.client(), false).await?;
        Ok(admin)
    }

    pub(crate) fn new(store: Store, timing: Timing, env: Env, sandbox: Arc<Sandbox>) -> Self {
        let (app, timeout) = (store.app.to_string(), timing.call_timeout().max(MIN_CALL_TIMEOUT));
        let client = Client::new(store.backend, &store.app, env, timeout);
        let source = Arc::new(NativeFleet::new(client.clone(), timing));
        Self::with_source(source, app, client, timing, sandbox)
    }

    /// `client` reaches the rows that both protocols keep in the store: policies, settings and
    /// history.
    pub(crate) fn with_source(
        source: Arc<dyn FleetSource>,
        app: String,
        client: Client,
        timing: Timing,
        sandbox: Arc<Sandbox>,
    ) -> Self {
        let (env, interval) = (&client.env, source.interval());
        let shared = AdminState {
            history: Mutex::default(),
            fleet_snapshot: TtlCache::new(env.clone(), interval),
            event_log: TtlCache::new(env.clone(), interval),
            policies: TtlCache::new(env.clone(), interval),
            pools: TtlCache::new(env.clone(), interval),
            directory: OnceCell::new(),
            app,
            client,
            timing,
            sandbox,
            source,
        };
        Self {
            shared: Arc::new(shared),
            operator: None,
            progress: None,
            catalog: None,
            tallies: Vec::new(),
        }
    }

    /// A handle whose changes the [history](Self::history) attributes to this operator.
    #[must_use]
    pub fn acting_as(&self, operator: &str) -> Self {
        let name = operator.chars().filter(|letter| !letter.is_control()).take(MAX_OPERATOR_CHARS);
        Self { operator: Some(name.collect::<String>().into()), ..self.clone() }
    }

    /// A handle that calls `progress` with the number of keys in each batch of a long change.
    pub(crate) fn reporting_to(&self, progress: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self.clone() }
    }

    pub(crate) fn with_catalog(&self, catalog: Option<Arc<dyn StreamCatalog>>) -> Self {
        Self { catalog, ..self.clone() }
    }

    pub(crate) fn app(&self) -> &str {
        &self.shared.app
    }

    pub(crate) fn client(&self) -> &Client {
        &self.shared.client
    }

    /// It is opened at the first call, and then kept current.
    pub(crate) async fn directory(&self) -> Result<&Directory> {
        if !self.shared.source.has_directory() {
            return Err(Error::Conflict(
                "a KCL table has no addresses, and so no directory".into(),
            ));
        }
        self.shared.directory.get_or_try_init(|| Directory::over(self.client().clone())).await
    }

    pub(crate) fn allows(&self, change: EventKind) -> bool {
        self.shared.source.allows(change).is_ok()
    }

    pub(crate) fn refresh_interval(&self) -> Duration {
        self.shared.source.interval()
    }

    /// So that whoever made a change sees it in their next read.
    async fn invalidate_caches(&self) {
        self.shared.fleet_snapshot.invalidate().await;
        self.shared.policies.invalidate().await;
        self.shared.pools.invalidate().await;
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Admin").field("app", &self.app()).finish_non_exhaustive()
    }
}
