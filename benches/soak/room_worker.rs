//! A worker that warms up for rooms, and stores each visit before it answers.

use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Router};
use leasehold::serve::{Admitted, ServeLayer};
use leasehold::{Coordinator, HandlerResult, Lease, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;

use crate::service::APP;

const LOADING: Duration = Duration::from_millis(100);

struct Room {
    visits: Mutex<u64>,
    is_warm: bool,
}

/// Until SIGTERM.
pub async fn run(lease_duration: Duration) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let store = Store::open(&std::env::var("LEASEHOLD_STORE").unwrap()).await.unwrap();
    let (listener, rooms) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), ServeLayer::new());
    let builder = Coordinator::builder(store.app(APP).unwrap())
        .lease_duration(lease_duration)
        .address(listener.local_addr().unwrap().to_string());
    let app = Router::new().fallback(visit).layer(rooms.clone());
    tokio::spawn(axum::serve(listener, app).into_future());

    let prepare = async |_| {
        tokio::time::sleep(LOADING).await;
        Ok(())
    };
    let handler = move |lease, prepared: Option<()>| hold(lease, prepared.is_some(), rooms.clone());
    let worker = builder.start_with_prepare(prepare, handler).await.unwrap();
    terminate.recv().await;
    worker.shutdown().await;
}

async fn hold(lease: Lease, is_warm: bool, rooms: ServeLayer<Room>) -> HandlerResult {
    let saved = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    rooms.serve(&lease, Room { visits: Mutex::new(saved), is_warm }).await;
    Ok(())
}

/// Answers with the count, the token, and whether the holding began warm.
async fn visit(Extension(admitted): Extension<Admitted<Room>>) -> Result<String, StatusCode> {
    let (room, lease) = (admitted.state(), admitted.lease());
    let mut visits = room.visits.lock().await;
    *visits += 1;
    lease.checkpoint(visits.to_string()).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(serde_json::json!([*visits, lease.token(), room.is_warm]).to_string())
}
