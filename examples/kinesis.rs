use leasehold::kinesis::{Batch, Reader, Streams};
use leasehold::{Coordinator, Store};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let streams = Streams::named(["orders"]).connect().await?;
    let handler = Reader::new(&streams).handler(|batch: Batch| async move {
        for record in batch.records {
            println!("{}: {}", record.partition_key, String::from_utf8_lossy(&record.data));
        }
        Ok(())
    });
    let store = Store::open("dynamodb:leasehold").await?.app("billing")?;
    let worker = Coordinator::builder(store).streams(&streams).start(handler).await?;

    tokio::signal::ctrl_c().await?;
    worker.shutdown().await;
    Ok(())
}
