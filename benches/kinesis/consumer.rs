//! Our side: the library's reader, in a process of its own.

use std::time::{Duration, SystemTime};

use leasehold::kinesis::{Batch, Reader, Streams};
use leasehold::{Coordinator, HandlerResult, Store};
use serde::{Deserialize, Serialize};

use crate::STREAM;
use crate::support::emulator::{sdk_config, table_at};

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub dynamodb: String,
    pub kinesis: String,
    pub poll_interval: Duration,
    pub max_records: u16,
    pub fan_out: bool,
}

pub fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros().try_into().unwrap()
}

/// Prints the batch's size, and the delay of each record that is marked for that.
async fn handle(batch: Batch) -> HandlerResult {
    let now = now_micros();
    let marked = batch
        .records
        .iter()
        .filter_map(|it| it.data.split_first_chunk())
        .filter(|(_, rest)| rest[0] != 0);
    let delays =
        String::from_iter(marked.map(|(put, _)| format!(" {}", now - i64::from_be_bytes(*put))));
    println!("batch {}{delays}", batch.records.len());
    Ok(())
}

pub async fn run(settings: Settings) -> leasehold::Result<()> {
    let streams =
        Streams::named([STREAM]).sdk_config(sdk_config(&settings.kinesis)).connect().await?;
    let mut reader = Reader::new(&streams)
        .poll_interval(settings.poll_interval)?
        .max_records(settings.max_records)?;
    if settings.fan_out {
        // Events come 50 times a second, and the others checkpoint once.
        reader = reader.fan_out("benchmark")?.checkpoint_interval(settings.poll_interval);
    }
    let store = Store::dynamodb(table_at(&settings.dynamodb)).await?;
    let _worker =
        Coordinator::builder(store).streams(&streams).start(reader.handler(handle)).await?;
    std::future::pending().await
}
