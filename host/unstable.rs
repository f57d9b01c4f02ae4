//! The seams that this project's tests and benchmarks use. Any release may change them.

use std::sync::Arc;
use std::time::Duration;

use crate::member::Timing;
pub use crate::policy::{Sandbox, contract};
#[cfg(feature = "cli")]
pub use crate::policy_simulator::{CpuReports, Score, Trace, Workload, simulate};
use crate::runtime::Env;
pub use crate::runtime::{
    Executor, Instant, LockIdentity, LockState, Locks, NamedLock, OpenFiles, OwnLock, PeerLock,
    Runtime,
};
use crate::store::Backend;
#[cfg(feature = "dynamodb")]
pub use crate::store::dynamodb::{part_of, partitions};
use crate::{Admin, Builder, Directory, Result, Store, permit};

pub fn backend_of(store: &Store) -> Arc<dyn Backend> {
    Arc::clone(&store.backend)
}

/// A worker that takes its clock, randomness, tasks and policy limits from these.
pub fn builder_on(
    mut builder: Builder,
    runtime: Arc<dyn Runtime>,
    sandbox: Arc<Sandbox>,
) -> Builder {
    builder.surroundings = Some((Env::new(runtime), sandbox));
    builder
}

pub fn pool_on(mut builder: permit::Builder, runtime: Arc<dyn Runtime>) -> permit::Builder {
    builder.env = Some(Env::new(runtime));
    builder
}

/// A KCL table over any client, and workers and leaders that run as [`builder_on`]'s do.
#[cfg(feature = "kcl")]
pub mod kcl {
    use super::{Arc, Env, Runtime, Sandbox};
    pub use crate::kcl::rows::{Item, ItemUpdate};
    pub use crate::kcl::table::client::{Scanned, TableClient, TableError, TableRef, TableResult};
    use crate::kcl::{Builder, LeaderBuilder, LeaseTable};

    pub fn table_over(client: Arc<dyn TableClient>, name: &str) -> LeaseTable {
        LeaseTable::over(client, name)
    }

    pub fn worker_on(
        mut builder: Builder,
        runtime: Arc<dyn Runtime>,
        sandbox: Arc<Sandbox>,
    ) -> Builder {
        builder.surroundings = Some((Env::new(runtime), sandbox));
        builder
    }

    pub fn leader_on(
        mut builder: LeaderBuilder,
        runtime: Arc<dyn Runtime>,
        sandbox: Arc<Sandbox>,
    ) -> LeaderBuilder {
        builder.surroundings = Some((Env::new(runtime), sandbox));
        builder
    }
}

pub fn admin_on(
    store: Store,
    lease_duration: Duration,
    runtime: Arc<dyn Runtime>,
    sandbox: Arc<Sandbox>,
) -> Result<Admin> {
    Ok(Admin::new(store, Timing::new(lease_duration, None)?, Env::new(runtime), sandbox))
}

pub async fn directory_on(store: Store, runtime: Arc<dyn Runtime>) -> Result<Directory> {
    Directory::open_on(store, Env::new(runtime)).await
}

/// A component's `plan`, called as the leader calls it.
pub fn planner(
    component: &[u8],
) -> Result<impl Fn(&contract::Snapshot) -> Result<contract::Decision, String> + use<>> {
    let policy = Sandbox::shared().compile(component)?;
    Ok(move |fleet: &_| policy.plan(fleet).map(|it| it.value).map_err(|it| it.with_last_log_line()))
}
