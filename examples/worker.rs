use std::time::Duration;

use leasehold::{Coordinator, HandlerResult, Lease, Store};

async fn count(lease: Lease) -> HandlerResult {
    let mut done: u64 = lease.last_checkpoint().map_or(Ok(0), |saved| saved.parse())?;
    while !lease.is_stop_requested() {
        done += 1;
        println!("{} did step {done}", lease.key());
        lease.checkpoint(done.to_string()).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::open("sqlite:fleet.db").await?;
    let worker = Coordinator::builder(store).start(count).await?;
    worker.admin().add_keys(["red", "green", "blue"]).await?;
    tokio::signal::ctrl_c().await?;
    worker.shutdown().await;
    Ok(())
}
