//! `run --records`: writes a shard's records to its child's standard input.
//!
//! The input ends at the shard's end and at a handoff alike. So a child that checkpoints and exits
//! at the end of its input needs no signal handler to see each record once.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::child_progress::ChildProgress;
use crate::cli::cannot;
use crate::kinesis::{Cursor, LagMeter, Position, Reader, Record, ShardReader, WHOLE_RECORD};
use crate::runtime::lock;
use crate::supervisor::{InputPipe, Supervisor, reload_checkpoint};
use crate::{HandlerResult, Lease, Result};

/// At a shard's end the input stays open this long, so that a child that fails on the last record
/// exits before its input ends.
const LAST_RECORD_WAIT: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct RecordFeeder {
    pub reader: Reader,
    pub handoff_timeout: Duration,
    /// This worker has seen the command checkpoint, on any lease.
    pub command_checkpoints: AtomicBool,
}

/// Why the input ended.
enum InputEnd {
    Stopped,
    /// The child has read all of the shard, up to this record if there was any.
    ShardEnded(Option<Cursor>),
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    checkpoint: String,
    sequence_number: String,
    subsequence_number: u64,
    partition_key: &'a str,
    explicit_hash_key: Option<&'a str>,
    arrived_at_ms: Option<u64>,
    data: String,
}

impl RecordFeeder {
    pub async fn run(
        &self,
        supervisor: &Supervisor,
        lease: &Lease,
        variables: &[(String, String)],
    ) -> HandlerResult {
        let mut source = ShardReader::new(&self.reader, lease)?;
        tokio::select! {
            biased;
            () = lease.stop_requested() => return Ok(()),
            resolved = source.resolve_latest() => resolved?,
        }
        let input = InputPipe::new().map_err(cannot("make a pipe in the temporary folder"))?;
        let input_path = Some(input.path());
        let (first_checkpoint, failed) = (lease.last_checkpoint(), CancellationToken::new());
        let watch_checkpoint = || {
            if lease.last_checkpoint() != first_checkpoint {
                self.command_checkpoints.store(true, Ordering::Relaxed);
            }
        };
        // The child has half the handoff timeout to read its input, and then gets SIGTERM.
        let stop = async {
            failed.run_until_cancelled(lease.stop_requested()).await;
            let _ = tokio::time::timeout(self.handoff_timeout / 2, lease.lost()).await;
        };
        let (lag, progress) =
            (Arc::clone(&source.lag), Mutex::new(ChildProgress::new(position_of(lease))));
        let mut end = None;
        let feeding = async {
            let fed = tokio::select! {
                biased;
                fed = Self::feed(lease, &mut source, &input, &progress, &watch_checkpoint) => fed,
                never = measure_lag(lease, &input, &progress, &lag) => match never {},
            };
            drop(input);
            if end.insert(fed).is_err() {
                failed.cancel();
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            biased;
            exit = supervisor.run_command(lease, variables, input_path, stop) => exit?,
            never = feeding => never,
        };
        if matches!(end, Some(Ok(InputEnd::ShardEnded(Some(_))))) && exit.is_done() {
            reload_checkpoint(lease).await?;
        }
        watch_checkpoint();
        let (waiting, oldest) = lock(&progress).uncheckpointed(position_of(lease));
        lag.set_unprocessed(waiting, oldest);
        match end.transpose()? {
            Some(InputEnd::ShardEnded(last)) if exit.is_done() => {
                let stored = lease.last_checkpoint();
                let stored = stored.map_or_else(|| Cursor::Oldest.to_string(), |it| it.to_string());
                let checkpoints = self.command_checkpoints.load(Ordering::Relaxed);
                match last.filter(|last| may_be_behind(last, stored.parse().ok(), checkpoints)) {
                    None => Ok(source.finish().await?),
                    // It has called `leasehold finish`, or the next holder does the rest.
                    Some(_) if lease.is_stop_requested() => Ok(()),
                    Some(last) => Err(format!(
                        "the command exited at the checkpoint {stored}, and the shard ends at \
                         {last}; it should checkpoint the last record when its input ends"
                    )
                    .into()),
                }
            }
            _ if lease.is_stop_requested() && exit.status().success() => Ok(()),
            _ if exit.is_done() => Err("the command exited before its input ended".into()),
            _ => Err(format!("the command ended with {}", exit.status()).into()),
        }
    }

    /// Never ends the input in the middle of a line.
    async fn feed(
        lease: &Lease,
        source: &mut ShardReader<'_>,
        input: &InputPipe,
        progress: &Mutex<ChildProgress>,
        after_batch: impl Fn(),
    ) -> Result<InputEnd> {
        let (write_failed, mut last) = (cannot("write to the command"), None);
        let end = 'feeding: loop {
            let fetched = tokio::select! {
                biased;
                () = lease.stop_requested() => break Ok(InputEnd::Stopped),
                fetched = source.next() => match fetched {
                    Ok(Some(fetched)) => fetched,
                    Ok(None) => break Ok(InputEnd::ShardEnded(last)),
                    Err(error) => break Err(error),
                },
            };
            lock(progress).note_fetched(&fetched.records);
            for (index, record) in fetched.records.iter().enumerate() {
                // A child reads ahead into a buffer, but asks for more only when that is used up.
                // Any batch may be the shard's last, so its last record is written by itself.
                if index + 1 == fetched.records.len() {
                    input.drained().await.map_err(&write_failed)?;
                }
                if lease.is_stop_requested() {
                    break 'feeding Ok(InputEnd::Stopped);
                }
                let input_bytes = input.write(&line(record)).await.map_err(&write_failed)?;
                lock(progress).note_written(input_bytes);
                lease.record_load(record.data.len() as f64);
            }
            last = fetched.records.last().map(Record::cursor).or(last);
            input.drained().await.map_err(&write_failed)?;
            after_batch();
        };
        input.drained().await.map_err(write_failed)?;
        if matches!(end, Ok(InputEnd::ShardEnded(Some(_))))
            && tokio::time::timeout(LAST_RECORD_WAIT, lease.stop_requested()).await.is_ok()
        {
            return Ok(InputEnd::Stopped);
        }
        end
    }
}

async fn measure_lag(
    lease: &Lease,
    input: &InputPipe,
    progress: &Mutex<ChildProgress>,
    lag: &LagMeter<'_>,
) -> Infallible {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let Ok(bytes_read) = input.bytes_read() else { continue };
        let mut progress = lock(progress);
        progress.observe(bytes_read, position_of(lease));
        let (waiting, oldest) = progress.unprocessed();
        lag.set_unprocessed(waiting, oldest);
    }
}

fn position_of(lease: &Lease) -> Option<Position> {
    lease.last_checkpoint()?.parse().ok()
}

/// Whether a child that has read its whole input and exited with 0 may have skipped records.
///
/// A record's checkpoint shows that the command checkpoints, whichever run or holder stored it.
fn may_be_behind(last: &Cursor, stored: Option<Cursor>, command_checkpoints: bool) -> bool {
    match stored {
        Some(stored) if stored == *last || stored == Cursor::End => false,
        Some(Cursor::After { subsequence, .. }) if subsequence != WHOLE_RECORD => true,
        _ => command_checkpoints,
    }
}

fn line(record: &Record) -> Vec<u8> {
    let arrived = record.arrived_at.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
    let line = JsonRecord {
        checkpoint: record.cursor().to_string(),
        sequence_number: record.sequence_number.to_string(),
        subsequence_number: record.subsequence_number,
        partition_key: &record.partition_key,
        explicit_hash_key: record.explicit_hash_key.as_deref(),
        // The SDK reads the time as a float, which can fall just short of the millisecond.
        arrived_at_ms: arrived.map(|it| crate::runtime::millis(it + Duration::from_micros(500))),
        data: BASE64_STANDARD.encode(&record.data),
    };
    let mut line = serde_json::to_vec(&line).expect("a line is plain data");
    line.push(b'\n');
    line
}
