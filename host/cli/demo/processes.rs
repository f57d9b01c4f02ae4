//! The demo's worker processes, and the routes behind its buttons.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::heat;
use crate::admin::operation::Outcome;
use crate::cli::cannot;
use crate::console::{Params, Problem};
use crate::member::Timing;
use crate::runtime::job_control::{StopGuard, defer_stops};
use crate::store::open::Location;
use crate::supervisor::own_binary;
use crate::{Admin, Error, Key, Result};

pub(super) const MAX_WORKERS: usize = 64;
const ZONES: [&str; 2] = ["east", "west"];

type Answer = Result<Json<Outcome>, Problem>;

pub(super) struct Processes {
    join: Vec<String>,
    store: Location,
    timing: Timing,
    state: Mutex<DemoState>,
}

#[derive(Default)]
struct DemoState {
    started: usize,
    workers: BTreeMap<String, Child>,
}

impl Processes {
    pub fn new(join: Vec<String>, store: Location, timing: Timing) -> Self {
        Self { join, store, timing, state: Mutex::default() }
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/demo/add", post(add))
            .route("/demo/kill", post(kill))
            .route("/demo/freeze", post(freeze))
            .route("/demo/heat", post(heat_up))
            .with_state(self)
    }

    /// Returns the process's id.
    pub async fn add(&self) -> Result<Option<u32>> {
        let mut state = self.state.lock().await;
        state.workers.retain(|_, child| matches!(child.try_wait(), Ok(None)));
        if state.workers.len() >= MAX_WORKERS {
            return Err(Error::Conflict(format!("the demo runs at most {MAX_WORKERS} workers")));
        }
        let name = format!("worker-{}", state.started + 1);
        let zone = ZONES[state.started % ZONES.len()];
        let mut command =
            Command::from(own_binary::command().map_err(cannot("find this program"))?);
        command.args(&self.join[1..]).args(["--attached", "--name", &name, "--zone", zone]);
        command.env("LEASEHOLD_STORE", self.store.expose());
        let started = command.stdin(Stdio::piped()).kill_on_drop(true).spawn();
        let child = started.map_err(cannot("start a worker"))?;
        state.started += 1;
        Ok(state.workers.entry(name).or_insert(child).id())
    }

    /// Waiting for a worker closes its standard input, which asks it to leave.
    pub async fn stop_all(&self) {
        let workers = std::mem::take(&mut self.state.lock().await.workers);
        let exits = workers.into_values().map(|mut child| async move {
            let _ = signal(&child, Signal::CONT);
            child.wait().await
        });
        futures_util::future::join_all(exits).await;
    }
}

/// A child has an id only until it is reaped, so this cannot reach another process.
fn signal(child: &Child, signal: Signal) -> Result<()> {
    let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else {
        return Ok(());
    };
    kill_process(pid, signal).map_err(|errno| cannot("signal it")(errno.into()))
}

fn unknown_worker(name: &str) -> Error {
    Error::NotFound(format!("{name} is dead already, or this demo did not start it"))
}

#[derive(Deserialize)]
struct WorkerParam {
    name: String,
}

async fn add(demo: State<Arc<Processes>>) -> Answer {
    demo.add().await?;
    Ok(Json(Outcome::changed("A worker is starting.".into())))
}

async fn kill(
    demo: State<Arc<Processes>>,
    Params(WorkerParam { name }): Params<WorkerParam>,
) -> Answer {
    let child = demo.state.lock().await.workers.remove(&name);
    child.ok_or_else(|| unknown_worker(&name))?.kill().await.map_err(cannot("kill it"))?;
    Ok(Json(Outcome::changed(format!("{name} is killed, and its leases move."))))
}

async fn freeze(demo: State<Arc<Processes>>, Params(worker): Params<WorkerParam>) -> Answer {
    let (name, store) = (worker.name, demo.store.clone());
    let database_lock = tokio::task::spawn_blocking(move || lock_database(&store)).await;
    let state = demo.state.lock().await;
    signal(state.workers.get(&name).ok_or_else(|| unknown_worker(&name))?, Signal::STOP)?;
    drop(state);
    let message = format!(
        "{name} is frozen for longer than its leases last. Then it wakes, and finds them gone."
    );
    tokio::spawn(async move {
        // A signal takes a moment to stop every thread.
        tokio::time::sleep(demo.timing.fast_poll()).await;
        drop(database_lock);
        tokio::time::sleep(demo.timing.lease * 3).await;
        demo.state.lock().await.workers.get(&name).map(|child| signal(child, Signal::CONT))
    });
    Ok(Json(Outcome::changed(message)))
}

/// A worker that was frozen in the middle of a write to SQLite would block all the others.
fn lock_database(store: &Location) -> Option<(rusqlite::Connection, StopGuard)> {
    let Location::Sqlite(path) = store else { return None };
    let stop_guard = defer_stops();
    let connection = rusqlite::Connection::open(path).ok()?;
    connection.execute_batch("BEGIN IMMEDIATE").ok().map(|()| (connection, stop_guard))
}

#[derive(Deserialize)]
struct KeyParam {
    /// By default, a random lease.
    key: Option<Key>,
}

async fn heat_up(admin: Extension<Admin>, Params(param): Params<KeyParam>) -> Answer {
    let key = heat::heat_up(&admin, param.key).await?;
    let message = format!("{key} has at least five times its usual load for two minutes.");
    Ok(Json(Outcome { key: Some(key), ..Outcome::changed(message) }))
}
