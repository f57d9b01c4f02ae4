//! A local HTTP API through which a program in any language holds many leases.

mod api;
mod book;
mod client;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde::Deserialize;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;

pub(crate) use self::book::Terms;
use self::client::{Client, Releases};
use crate::console::{Pass, Problem};
use crate::loopback::{Holdings, LocalServer, Secret};
use crate::member::default_name;
use crate::runtime::lock;
use crate::runtime::retry::while_store_is_unavailable;
use crate::{Builder, Labels, Result, WorkerName};

/// Each is a member of the fleet, with two threads and its own connections to the store.
const MAX_CLIENTS: u32 = 32;

pub(crate) struct Sidecar {
    /// The worker that a client is, unless it asks otherwise. It is set once the store is open.
    defaults: SetOnce<Builder>,
    terms: Terms,
    /// What a client must show to attach.
    pass: Option<Pass>,
    clients: Mutex<HashMap<Secret, Arc<Client>>>,
    attachments: AtomicU64,
    room: Arc<Semaphore>,
    holdings: Holdings,
    releases: Arc<Releases>,
    leaving: CancellationToken,
}

/// What a client may say of itself when it attaches.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Applicant {
    name: Option<String>,
    labels: Option<Labels>,
    capacity: Option<f64>,
    max_leases: Option<u32>,
}

impl Applicant {
    fn amend(self, builder: Builder) -> Builder {
        let builder = self.name.into_iter().fold(builder, Builder::name);
        let builder = self.capacity.into_iter().fold(builder, Builder::capacity);
        let builder = self.max_leases.into_iter().fold(builder, Builder::max_leases);
        self.labels.into_iter().flatten().fold(builder, |it, (name, value)| it.label(name, value))
    }
}

impl Sidecar {
    /// Clients wait to attach until [`admit_clients`](Self::admit_clients).
    pub fn start(server: LocalServer, terms: Terms, pass: Option<Pass>) -> Arc<Self> {
        let sidecar = Arc::new(Self {
            defaults: SetOnce::new(),
            terms,
            pass,
            clients: Mutex::default(),
            attachments: AtomicU64::new(0),
            room: Arc::new(Semaphore::new(MAX_CLIENTS as usize)),
            holdings: Holdings::default(),
            releases: Arc::default(),
            leaving: CancellationToken::new(),
        });
        server.start(api::routes(Arc::clone(&sidecar)));
        sidecar
    }

    /// `defaults` must have this sidecar's terms.
    pub fn admit_clients(&self, defaults: Builder) {
        let _ = self.defaults.set(defaults);
    }

    /// Has every client hand its leases over, and takes no new one.
    pub async fn shutdown(&self) {
        self.leaving.cancel();
        let _all_have_left = self.room.acquire_many(MAX_CLIENTS).await;
    }

    /// Waits for a store that is unavailable, for as long as the client keeps its request open.
    async fn attach(
        self: &Arc<Self>,
        applicant: Applicant,
    ) -> Result<(Secret, WorkerName), Problem> {
        let busy = |detail| Problem(StatusCode::SERVICE_UNAVAILABLE, detail);
        let shutting_down =
            || busy("this sidecar is shutting down; attach to its successor".into());
        if self.leaving.is_cancelled() {
            return Err(shutting_down());
        }
        let place = Arc::clone(&self.room).try_acquire_owned().map_err(|_| {
            busy(format!(
                "this sidecar has {MAX_CLIENTS} clients, which is its limit; start another"
            ))
        })?;
        let (holdings, releases) = (self.holdings.clone(), Arc::clone(&self.releases));
        let client =
            Arc::new(Client::new(self.terms, holdings, releases, self.leaving.child_token()));
        let defaults = self.leaving.run_until_cancelled(self.defaults.wait()).await;
        let mut builder = applicant.amend(defaults.ok_or_else(shutting_down)?.clone());
        // They share this process's id, and a drain of one must not be a drain of all.
        let number = self.attachments.fetch_add(1, Ordering::Relaxed) + 1;
        builder.name.get_or_insert_with(|| format!("{}-{number}", default_name()));
        let join = while_store_is_unavailable(None, || {
            let holder = Arc::clone(&client);
            builder.clone().start(move |lease| Arc::clone(&holder).hold(lease))
        });
        let worker = self.leaving.run_until_cancelled(join).await.ok_or_else(shutting_down)??;
        client.attached();

        let (sidecar, id, name) = (Arc::clone(self), Secret::new(), worker.name().clone());
        lock(&self.clients).insert(id.clone(), Arc::clone(&client));
        let attached = (id.clone(), name);
        tokio::spawn(async move {
            let _place = place;
            client.attend(worker).await;
            lock(&sidecar.clients).remove(&id);
        });
        Ok(attached)
    }

    fn client(&self, id: &Secret) -> Result<Arc<Client>> {
        lock(&self.clients).get(id).cloned().ok_or_else(book::detached)
    }
}
