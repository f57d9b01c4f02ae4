//! A service that counts the visits to each room. Run it twice, and stop either: no visit is lost.
//!
//! ```sh
//! cargo run --example rooms
//! leasehold route --store sqlite:fleet.db --key path:1
//! curl -X POST 127.0.0.1:8000/rooms/lobby
//! ```

use std::error::Error;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use leasehold::serve::{Admitted, ServeLayer};
use leasehold::{Coordinator, HandlerResult, Lease, Store, WarmUp};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;

struct Room {
    title: String,
    visits: Mutex<u64>,
}

/// Stands for whatever makes a room slow to start, such as filling a cache.
async fn load(key: &str) -> Room {
    tokio::time::sleep(Duration::from_secs(2)).await;
    Room { title: key.to_uppercase(), visits: Mutex::new(0) }
}

async fn hold(lease: Lease, prepared: Option<Room>, rooms: ServeLayer<Room>) -> HandlerResult {
    let mut room = match prepared {
        Some(room) => room,
        None => load(lease.key()).await,
    };
    // The giver has counted on since the warm-up.
    *room.visits.get_mut() = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    rooms.serve(&lease, room).await;
    Ok(())
}

async fn visit(Extension(admitted): Extension<Admitted<Room>>) -> Result<String, StatusCode> {
    let room = admitted.state();
    let mut visits = room.visits.lock().await;
    let stored = admitted.lease().checkpoint((*visits + 1).to_string()).await;
    stored.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    *visits += 1;
    Ok(format!("{} has had {visits} visits.\n", room.title))
}

/// Starts a server, and a worker whose leases it serves.
pub async fn start(store: Store) -> Result<Coordinator, Box<dyn Error>> {
    let (listener, rooms) = (TcpListener::bind("127.0.0.1:0").await?, ServeLayer::new());
    let builder = Coordinator::builder(store).address(listener.local_addr()?.to_string());
    let app = Router::new().route("/rooms/{room}", post(visit)).layer(rooms.clone());
    tokio::spawn(axum::serve(listener, app).into_future());

    let prepare = async |warm_up: WarmUp| Ok(load(warm_up.key()).await);
    let handler = move |lease, prepared| hold(lease, prepared, rooms.clone());
    Ok(builder.start_with_prepare(prepare, handler).await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let worker = start(Store::open("sqlite:fleet.db").await?).await?;
    worker.admin().add_keys(["lobby", "kitchen", "garden"]).await?;
    println!("{} has joined. Stop it with Ctrl-C.", worker.name());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    // The server must answer until this returns.
    worker.shutdown().await;
    Ok(())
}
