//! The workers: one that counts requests in rooms which are slow to load, and one that only holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use leasehold::serve::{Admitted, ServeLayer};
use leasehold::{Coordinator, HandlerResult, Lease, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

pub const LOADING: Duration = Duration::from_secs(5);

type Count = Arc<AtomicU64>;

/// With default settings, until SIGTERM.
pub async fn run() {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let store = Store::open(&std::env::var("LEASEHOLD_STORE").unwrap()).await.unwrap();
    let rooms = ServeLayer::new();
    let count = async |Extension(room): Extension<Admitted<Count>>| {
        (room.state().fetch_add(1, Ordering::SeqCst) + 1).to_string()
    };
    let address = listen(Router::new().fallback(count).layer(rooms.clone())).await;
    let prepare = async |_| {
        sleep(LOADING).await;
        Ok(())
    };
    let handler = move |lease, prepared: Option<()>| hold(lease, prepared.is_some(), rooms.clone());
    let builder = Coordinator::builder(store).address(address);
    let worker = builder.start_with_prepare(prepare, handler).await.unwrap();
    println!("Joined: {}", worker.name());
    terminate.recv().await;
    worker.shutdown().await;
}

async fn hold(lease: Lease, is_warm: bool, rooms: ServeLayer<Count>) -> HandlerResult {
    if !is_warm {
        sleep(LOADING).await;
    }
    let saved = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    let count = Arc::new(AtomicU64::new(saved));
    rooms.serve(&lease, Arc::clone(&count)).await;
    Ok(lease.checkpoint(count.load(Ordering::SeqCst).to_string()).await?)
}

/// Returns the server's address.
pub async fn listen(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Returns once these workers, in this process, hold all the rooms in even shares.
pub async fn idle_fleet(store: Store, addresses: &[String], rooms: usize) -> Vec<Coordinator> {
    let mut workers = Vec::new();
    for address in addresses {
        let builder = Coordinator::builder(store.clone()).name(address).address(address);
        let handler = async |lease: Lease| {
            lease.stop_requested().await;
            Ok(())
        };
        workers.push(builder.start(handler).await.unwrap());
    }
    sleep(Duration::from_secs(2)).await;
    workers[0].admin().add_keys((0..rooms).map(crate::room)).await.unwrap();
    while workers.iter().any(|worker| worker.held().len() != rooms / workers.len()) {
        sleep(Duration::from_millis(200)).await;
    }
    workers
}
