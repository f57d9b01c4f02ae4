//! The demo's worker processes, and the buttons that torment them.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::cli::system;
use crate::console::{Params, Problem};
use crate::member::Timing;
use crate::runtime::job_control::{StopGuard, defer_stops};
use crate::store::Location;
use crate::supervisor::own_binary;
use crate::{Admin, Error, Key, Result};

pub(super) const MAX_WORKERS: usize = 64;
const ZONES: [&str; 2] = ["east", "west"];
const HEAT: Duration = Duration::from_secs(120);

pub(super) struct Crew {
    join: Vec<String>,
    store: Location,
    timing: Timing,
    state: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    started: usize,
    workers: BTreeMap<String, Child>,
    /// For each worker's standard input, also that of one that starts later.
    heat_orders: BTreeMap<Key, String>,
}

impl Crew {
    pub fn new(join: Vec<String>, store: Location, timing: Timing) -> Self {
        Self { join, store, timing, state: Mutex::default() }
    }

    pub fn buttons(self: Arc<Self>) -> Router {
        Router::new()
            .route("/demo/add", post(add))
            .route("/demo/kill", post(kill))
            .route("/demo/freeze", post(freeze))
            .route("/demo/heat", post(heat))
            .with_state(self)
    }

    /// Returns the process's id.
    pub async fn add(&self) -> Result<Option<u32>> {
        let mut roll = self.state.lock().await;
        roll.workers.retain(|_, child| matches!(child.try_wait(), Ok(None)));
        if roll.workers.len() >= MAX_WORKERS {
            return Err(Error::Conflict(format!("the demo runs at most {MAX_WORKERS} workers")));
        }
        let (name, zone) =
            (format!("worker-{}", roll.started + 1), ZONES[roll.started % ZONES.len()]);
        let mut command =
            Command::from(own_binary::command().map_err(system("find this program"))?);
        command.args(&self.join[1..]).args(["--attached", "--name", &name, "--zone", zone]);
        let started = command.stdin(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child = started.map_err(system("start a worker"))?;
        tell(&mut child, &roll.heat_orders.values().cloned().collect::<String>()).await;
        roll.started += 1;
        Ok(roll.workers.entry(name).or_insert(child).id())
    }

    /// Waiting for a worker closes its standard input, which asks it to leave.
    pub async fn dismiss(&self) {
        let workers = std::mem::take(&mut self.state.lock().await.workers);
        let exits = workers.into_values().map(|mut child| async move {
            let _ = signal(&child, Signal::CONT);
            child.wait().await
        });
        futures_util::future::join_all(exits).await;
    }
}

/// A worker that has died misses nothing, and one that is frozen must not hold up the rest.
async fn tell(child: &mut Child, orders: &str) {
    if let Some(input) = &mut child.stdin {
        let _ =
            tokio::time::timeout(Duration::from_secs(1), input.write_all(orders.as_bytes())).await;
    }
}

/// A child has an id only until it is reaped, so this cannot reach another process.
fn signal(child: &Child, signal: Signal) -> Result<()> {
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    pid.map_or(Ok(()), |pid| kill_process(pid, signal)).map_err(|it| system("signal it")(it.into()))
}

fn stranger(name: &str) -> Error {
    Error::NotFound(format!("{name} is dead already, or this demo did not start it"))
}

#[derive(Deserialize)]
struct Victim {
    name: String,
}

type Pressed = Result<StatusCode, Problem>;

async fn add(State(crew): State<Arc<Crew>>) -> Pressed {
    Ok(crew.add().await.map(|_| StatusCode::NO_CONTENT)?)
}

async fn kill(State(crew): State<Arc<Crew>>, Params(Victim { name }): Params<Victim>) -> Pressed {
    let mut child = crew.state.lock().await.workers.remove(&name).ok_or_else(|| stranger(&name))?;
    Ok(child.kill().await.map(|()| StatusCode::NO_CONTENT).map_err(system("kill it"))?)
}

async fn freeze(State(crew): State<Arc<Crew>>, Params(Victim { name }): Params<Victim>) -> Pressed {
    let store = crew.store.clone();
    let writers_held_off = tokio::task::spawn_blocking(move || hold_off_writers(&store)).await;
    let roll = crew.state.lock().await;
    signal(roll.workers.get(&name).ok_or_else(|| stranger(&name))?, Signal::STOP)?;
    drop(roll);
    tokio::spawn(async move {
        // A signal takes a moment to stop every thread.
        tokio::time::sleep(crew.timing.fast_poll()).await;
        drop(writers_held_off);
        tokio::time::sleep(crew.timing.lease * 3).await;
        crew.state.lock().await.workers.get(&name).map(|child| signal(child, Signal::CONT))
    });
    Ok(StatusCode::NO_CONTENT)
}

/// A worker that was frozen in the middle of a write to SQLite would hold up all the others.
fn hold_off_writers(store: &Location) -> Option<(rusqlite::Connection, StopGuard)> {
    let Location::Sqlite(path) = store else { return None };
    let unstoppable = defer_stops();
    let connection = rusqlite::Connection::open(path).ok()?;
    connection.execute_batch("BEGIN IMMEDIATE").ok().map(|()| (connection, unstoppable))
}

#[derive(Deserialize)]
struct Fuel {
    /// Without one, any lease is chosen.
    key: Option<Key>,
}

async fn heat(
    State(crew): State<Arc<Crew>>,
    admin: Extension<Admin>,
    Params(fuel): Params<Fuel>,
) -> Pressed {
    let fleet_snapshot = admin.fleet_snapshot().await?;
    let any = || fastrand::choice(fleet_snapshot.leases.iter()).map(|lease| lease.key.clone());
    let key = fuel.key.or_else(any).ok_or_else(|| Error::Conflict("there is no lease".into()))?;
    let until = (SystemTime::now() + HEAT).duration_since(SystemTime::UNIX_EPOCH);
    let order = format!("{} {key}\n", until.unwrap_or_default().as_secs());
    let mut roll = crew.state.lock().await;
    for child in roll.workers.values_mut() {
        tell(child, &order).await;
    }
    roll.heat_orders.insert(key, order);
    Ok(StatusCode::NO_CONTENT)
}
