//! `run --records`: one child, with its shard's records on standard input.
//!
//! The input ends at the shard's end and at a handoff alike. So a child that checkpoints and exits
//! at the end of its input needs no signal handler to see each record once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::system;
use crate::kinesis::{Cursor, Poller, Reader, Record, WHOLE_RECORD};
use crate::supervisor::{Ending, Extras, Input, Supervisor};
use crate::{HandlerResult, Lease, Result};

/// At a shard's end the input stays open this long, so that a child that fails on the last record
/// exits before its input ends.
const LAST_RECORD_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Feed<'a> {
    pub supervisor: &'a Supervisor,
    pub reader: &'a Reader,
    pub lease: &'a Lease,
    pub handoff_timeout: Duration,
    /// This worker has seen the command checkpoint, on any lease.
    pub command_checkpoints: &'a AtomicBool,
}

/// Why the input ended.
enum End {
    Stopped,
    /// The child has read all of the shard, up to this record if there was any.
    OfShard(Option<Cursor>),
}

#[derive(Serialize)]
struct Line<'a> {
    checkpoint: String,
    sequence_number: String,
    subsequence_number: u64,
    partition_key: &'a str,
    explicit_hash_key: Option<&'a str>,
    arrived_at_ms: Option<u64>,
    data: String,
}

impl Feed<'_> {
    pub async fn run(&self, variables: Vec<(String, String)>) -> HandlerResult {
        let (lease, mut poller) = (self.lease, Poller::new(self.reader, self.lease)?);
        tokio::select! {
            biased;
            () = lease.stop_requested() => return Ok(()),
            resolved = poller.resolve_latest() => resolved?,
        }
        let input = Input::new().map_err(system("make a pipe in the temporary folder"))?;
        let extras = Extras { variables, input: Some(input.path()) };
        let (first_checkpoint, failed) = (lease.last_checkpoint(), CancellationToken::new());
        let watch_checkpoint = || {
            if lease.last_checkpoint() != first_checkpoint {
                self.command_checkpoints.store(true, Ordering::Relaxed);
            }
        };
        // A child that has not got through its input in half the time still has the rest to stop.
        let stop = async {
            failed.run_until_cancelled(lease.stop_requested()).await;
            let _ = tokio::time::timeout(self.handoff_timeout / 2, lease.lost()).await;
        };
        let mut end = None;
        let feeding = async {
            if end.insert(self.feed(&mut poller, input, &watch_checkpoint).await).is_err() {
                failed.cancel();
            }
            std::future::pending().await
        };
        let ending = tokio::select! {
            biased;
            ending = self.supervisor.run_command(lease, extras, stop) => ending?,
            never = feeding => never,
        };
        watch_checkpoint();
        match end.transpose()? {
            Some(End::OfShard(last)) if is_done(ending) => {
                let stored = lease.last_checkpoint();
                let stored = stored.map_or_else(|| Cursor::Oldest.to_string(), |it| it.to_string());
                let checkpoints = self.command_checkpoints.load(Ordering::Relaxed);
                match last.filter(|last| is_short_of(last, stored.parse().ok(), checkpoints)) {
                    None => Ok(poller.finish().await?),
                    // It has called `leasehold finish`, or the next holder does the rest.
                    Some(_) if lease.is_stop_requested() => Ok(()),
                    Some(last) => Err(format!(
                        "the command exited at the checkpoint {stored}, and the shard ends at \
                         {last}; it should checkpoint the last record when its input ends"
                    )
                    .into()),
                }
            }
            _ if lease.is_stop_requested() && ending.status().success() => Ok(()),
            _ if is_done(ending) => Err("the command exited before its input ended".into()),
            _ => Err(format!("the command ended with {}", ending.status()).into()),
        }
    }

    /// Never ends the input in the middle of a line.
    async fn feed(
        &self,
        poller: &mut Poller<'_>,
        mut input: Input,
        after_batch: impl Fn(),
    ) -> Result<End> {
        let (lease, broken, mut last) = (self.lease, system("write to the command"), None);
        let end = 'feeding: loop {
            let fetched = tokio::select! {
                biased;
                () = lease.stop_requested() => break Ok(End::Stopped),
                fetched = poller.next() => match fetched {
                    Ok(Some(fetched)) => fetched,
                    Ok(None) => break Ok(End::OfShard(last)),
                    Err(error) => break Err(error),
                },
            };
            for (index, record) in fetched.records.iter().enumerate() {
                // A child reads ahead into a buffer, but asks for more only when that is used up.
                // Any batch may be the shard's last, so its last record is written by itself.
                if index + 1 == fetched.records.len() {
                    input.drained().await.map_err(&broken)?;
                }
                if lease.is_stop_requested() {
                    break 'feeding Ok(End::Stopped);
                }
                input.write(&line(record)).await.map_err(&broken)?;
                lease.record_load(record.data.len() as f64);
            }
            last = fetched.records.last().map(Record::cursor).or(last);
            input.drained().await.map_err(&broken)?;
            poller.delivered(0, fetched.behind);
            after_batch();
        };
        input.drained().await.map_err(broken)?;
        if matches!(end, Ok(End::OfShard(Some(_))))
            && tokio::time::timeout(LAST_RECORD_WAIT, lease.stop_requested()).await.is_ok()
        {
            return Ok(End::Stopped);
        }
        end
    }
}

/// Whether a child that has read its whole input and exited with 0 may have left records undone.
///
/// A record's checkpoint shows that the command checkpoints, whichever run or holder stored it.
fn is_short_of(last: &Cursor, stored: Option<Cursor>, command_checkpoints: bool) -> bool {
    match stored {
        Some(stored) if stored == *last || stored == Cursor::End => false,
        Some(Cursor::After { subsequence, .. }) if subsequence != WHOLE_RECORD => true,
        _ => command_checkpoints,
    }
}

fn is_done(ending: Ending) -> bool {
    ending.status().success() && !ending.interrupted
}

fn line(record: &Record) -> Vec<u8> {
    let arrived = record.arrived_at.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
    let line = Line {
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
