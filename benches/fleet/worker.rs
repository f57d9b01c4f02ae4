//! Leasehold's worker, a process that uses the library as `Worker.java` uses KCL.

use std::path::PathBuf;
use std::time::Duration;

use leasehold::{Coordinator, HandlerResult, Lease, Store};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::kcl::peer::{Event, Kind, now_ms};
use crate::support::emulator::table_at;
use crate::workload::{Hot, Workload};

#[derive(Clone, Serialize, Deserialize)]
pub enum Location {
    Sqlite(PathBuf),
    DynamoDb(String),
}

impl Location {
    pub async fn open(&self) -> Store {
        match self {
            Self::Sqlite(path) => Store::sqlite(path).await.unwrap(),
            Self::DynamoDb(url) => Store::dynamodb(table_at(url)).await.unwrap(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub name: String,
    pub store: Location,
    pub lease_duration: Duration,
    pub workload: Workload,
}

/// Works until SIGTERM.
#[tokio::main]
pub async fn run(Orders { name, store, lease_duration, workload }: Orders) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let (hot, interval) = (watch::Sender::new(workload.hot()), workload.interval());
    // Load is smoothed over the lease duration, so with a short one it is recorded more often.
    let interval = interval.mul_f64(lease_duration.as_secs_f64() / 10.0);
    let builder = Coordinator::builder(store.open().await).name(&name);
    let handlers_hot = hot.subscribe();
    let handler = move |lease| consume(name.clone(), lease, interval, handlers_hot.clone());
    let worker = builder.lease_duration(lease_duration).start(handler).await.unwrap();

    while timeout(Duration::from_secs(1), terminate.recv()).await.is_err() {
        hot.send_replace(workload.hot());
        let bytes: usize = worker.held().iter().map(|it| hot.borrow().record_bytes(it.key())).sum();
        let percent = 1.0 + 100.0 * bytes as f64 / workload.full_load_bytes() as f64;
        worker.set_metric("cpu", percent.min(100.0)).unwrap();
    }
    worker.shutdown().await;
}

async fn consume(
    worker: String,
    lease: Lease,
    interval: Duration,
    hot: watch::Receiver<Hot>,
) -> HandlerResult {
    let mut records: u64 = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    let print = |kind, records: u64| {
        let (worker, shard) = (worker.clone(), lease.key().to_string());
        let event = Event { ms: now_ms(), worker, kind, shard, checkpoint: records.to_string() };
        println!("{}", serde_json::to_string(&event).unwrap());
    };
    print(Kind::Began, records);
    while !lease.is_stop_requested() {
        records += 1;
        lease.record_load(hot.borrow().record_bytes(lease.key()) as f64);
        let _ = timeout(interval, lease.stop_requested()).await;
    }
    let handed_over = lease.checkpoint(records.to_string()).await.is_ok();
    print(if handed_over { Kind::HandedOver } else { Kind::Lost }, records);
    Ok(())
}
