//! A local HTTP API through which a program in any language holds many leases.

mod admission;
mod api;
mod client;
mod session;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde::Deserialize;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;

pub(crate) use self::admission::{Admission, TOKEN_VARIABLE};
use self::client::AttachedClient;
pub(crate) use self::session::SessionTiming;
use crate::console::Problem;
use crate::loopback::{HoldingRegistry, LocalServer, Secret};
use crate::member::default_name;
use crate::policy::Sandbox;
use crate::runtime::{Env, WorkRuns, lock};
use crate::startup_retry::while_store_is_unavailable;
use crate::{Admin, Builder, Labels, Result, WorkerName};

/// Each is a member of the fleet, with two threads and its own connections to the store.
const MAX_CLIENTS: u32 = 32;

pub(crate) struct Sidecar {
    /// The default settings of each client's worker. They are set once the store is open.
    defaults: SetOnce<Builder>,
    /// For the directory. It is set with the defaults.
    admin: SetOnce<Admin>,
    timeouts: SessionTiming,
    admission: Admission,
    clients: Mutex<HashMap<Secret, Arc<AttachedClient>>>,
    attachments: AtomicU64,
    slots: Arc<Semaphore>,
    holdings: HoldingRegistry,
    leaving: CancellationToken,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AttachRequest {
    name: Option<String>,
    labels: Option<Labels>,
    capacity: Option<f64>,
    max_leases: Option<u32>,
    address: Option<String>,
    /// Whether the client answers `prepare` events.
    prepare: Option<bool>,
}

/// A client that has joined the fleet.
struct Attachment {
    client: Secret,
    name: WorkerName,
    app: String,
}

impl AttachRequest {
    fn apply(self, mut builder: Builder) -> Builder {
        if let Some(name) = self.name {
            builder = builder.name(name);
        }
        if let Some(capacity) = self.capacity {
            builder = builder.capacity(capacity);
        }
        if let Some(cap) = self.max_leases {
            builder = builder.max_leases(cap);
        }
        if let Some(address) = self.address {
            builder = builder.address(address);
        }
        for (name, value) in self.labels.unwrap_or_default() {
            builder = builder.label(name, value);
        }
        builder
    }
}

impl Sidecar {
    /// Clients wait to attach until [`admit_clients`](Self::admit_clients).
    pub fn start(server: LocalServer, timeouts: SessionTiming, admission: Admission) -> Arc<Self> {
        let sidecar = Arc::new(Self {
            defaults: SetOnce::new(),
            admin: SetOnce::new(),
            timeouts,
            admission,
            clients: Mutex::default(),
            attachments: AtomicU64::new(0),
            slots: Arc::new(Semaphore::new(MAX_CLIENTS as usize)),
            holdings: HoldingRegistry::default(),
            leaving: CancellationToken::new(),
        });
        let routes = api::routes(Arc::clone(&sidecar), &server);
        server.start(routes);
        sidecar
    }

    /// `defaults` must have this sidecar's timing.
    pub fn admit_clients(&self, defaults: Builder, admin: Admin) {
        let _ = self.admin.set(admin);
        let _ = self.defaults.set(defaults);
    }

    /// Has every client hand its leases over, and takes no new one.
    pub async fn shutdown(&self) {
        self.leaving.cancel();
        let _all_have_left = self.slots.acquire_many(MAX_CLIENTS).await;
    }

    /// Waits for a store that is unavailable, for as long as the client keeps its request open.
    async fn attach(self: &Arc<Self>, request: AttachRequest) -> Result<Attachment, Problem> {
        let busy = |detail| Problem(StatusCode::SERVICE_UNAVAILABLE, detail);
        let shutting_down =
            || busy("this sidecar is shutting down; attach to its successor".into());
        if self.leaving.is_cancelled() {
            return Err(shutting_down());
        }
        let slot = Arc::clone(&self.slots).try_acquire_owned().map_err(|_| {
            busy(format!("this sidecar has its limit of {MAX_CLIENTS} clients; start another"))
        })?;
        let leaving = self.leaving.child_token();
        let client = Arc::new(AttachedClient::new(self.timeouts, self.holdings.clone(), leaving));
        let defaults = self.leaving.run_until_cancelled(self.defaults.wait()).await;
        let prepares = request.prepare == Some(true);
        let mut builder = request.apply(defaults.ok_or_else(shutting_down)?.clone());
        // They share this process's id, and a drain of one must not be a drain of all.
        let number = self.attachments.fetch_add(1, Ordering::Relaxed) + 1;
        builder.name.get_or_insert_with(|| format!("{}-{number}", default_name()));
        builder.surroundings = Some((Env::for_work_that(WorkRuns::InClients)?, Sandbox::shared()));
        let join = while_store_is_unavailable(None, || async {
            let (holder, preparer) = (Arc::clone(&client), Arc::clone(&client));
            let hold = move |lease, prepared| Arc::clone(&holder).hold(lease, prepared);
            if prepares {
                let prepare = move |warm_up| Arc::clone(&preparer).prepare(warm_up);
                builder.clone().start_with_prepare(prepare, hold).await
            } else {
                builder.clone().start(move |lease| hold(lease, None)).await
            }
        });
        let worker = self.leaving.run_until_cancelled(join).await.ok_or_else(shutting_down)??;
        client.attached();

        let (sidecar, id, name) = (Arc::clone(self), Secret::new(), worker.name().clone());
        lock(&self.clients).insert(id.clone(), Arc::clone(&client));
        let attached =
            Attachment { client: id.clone(), name, app: worker.admin().app().to_owned() };
        tokio::spawn(async move {
            let _slot = slot;
            client.run(worker).await;
            lock(&sidecar.clients).remove(&id);
        });
        Ok(attached)
    }

    fn client(&self, id: &Secret) -> Result<Arc<AttachedClient>> {
        lock(&self.clients).get(id).cloned().ok_or_else(session::detached)
    }
}
