use leasehold::kcl::{Assignment, Coordinator, LeaseTable};
use leasehold::{DynamoDbTable, HandlerResult, Lease};

#[tokio::main]
async fn main() -> HandlerResult {
    let name = std::env::args().nth(1).ok_or("name the KCL application's lease table")?;
    let table = LeaseTable::open(DynamoDbTable::new(name).must_exist()).await?;
    let worker = Coordinator::builder(table).start(consume).await?;
    tokio::signal::ctrl_c().await?;
    worker.shutdown().await;
    Ok(())
}

/// It reads no records, so the shards that it holds make no progress.
async fn consume(lease: Lease) -> HandlerResult {
    let assignment = Assignment::of(&lease).ok_or("this is no KCL lease")?;
    println!("{} resumes from {}", assignment.shard().id, assignment.checkpoint());
    // For each batch of records: `lease.record_load(bytes)`, then `lease.checkpoint(sequence)`.
    lease.stop_requested().await;
    Ok(())
}
