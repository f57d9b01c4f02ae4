//! Every operation on a fleet, written once for the library, REST and the command line.

mod activation;
mod describe;
mod info;
mod leases;
mod policies;
mod reading;
mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

pub use self::activation::ActivationRecord;
pub use self::info::{
    LeaseCounts, LeaseInfo, LeaseState, Listing, PolicyState, PolicyStatus, Status, WorkerInfo,
    WorkerState,
};
pub use self::leases::NewLease;
pub use self::policies::PolicyInfo;
use self::reading::Cache;
use crate::Result;
use crate::fleet::rows::check_format;
use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::policy::Sandbox;
use crate::runtime::Env;
use crate::store::{Client, Store};

/// No lease depends on an operator's call, so it may take longer than the protocol's own.
const MIN_CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Inspects and changes a fleet through its store. It holds no lease, and needs no worker to be
/// running. Clones share one cache.
///
/// Each change is idempotent, so one that fails with
/// [`Error::StoreUnavailable`](crate::Error::StoreUnavailable) can be made again. The exception is
/// [`rollback_policy`](Self::rollback_policy). Changes reach the workers within a few beats.
#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    app: String,
    client: Client,
    timing: Timing,
    sandbox: Arc<Sandbox>,
    cache: Mutex<Cache>,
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
        let timeout = timing.call_timeout().max(MIN_CALL_TIMEOUT);
        let client = Client::new(store.backend, &store.app, env, timeout);
        let cache = Mutex::new(Cache::new(&client, timing));
        Self(Arc::new(Shared { app: store.app.to_string(), client, timing, sandbox, cache }))
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    #[cfg(feature = "http")]
    pub(crate) fn refresh_interval(&self) -> Duration {
        self.0.timing.beat()
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Admin").field("app", &self.0.app).finish_non_exhaustive()
    }
}
