//! `run --records`: one child, with its shard's records on standard input.
//!
//! The input ends at the shard's end and at a handoff alike. So a child that checkpoints and exits
//! at the end of its input needs no signal handler to see each record once.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::cli::system;
use crate::kinesis::{Cursor, Poller, Reader, Record};
use crate::supervisor::{Ending, Extras, Input, Supervisor};
use crate::{HandlerResult, Lease, Result};

pub(super) struct Feed<'a> {
    pub supervisor: &'a Supervisor,
    pub reader: &'a Reader,
    pub lease: &'a Lease,
    pub handoff_timeout: Duration,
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
        let input = Input::new().map_err(system("make a pipe in the temporary folder"))?;
        let extras = Extras { variables, input: Some(input.path()) };
        let (first_checkpoint, failed) = (lease.last_checkpoint(), CancellationToken::new());
        // A child that has not got through its input in half the time still has the rest to stop.
        let stop = async {
            failed.run_until_cancelled(lease.stop_requested()).await;
            let _ = tokio::time::timeout(self.handoff_timeout / 2, lease.lost()).await;
        };
        let mut end = None;
        let feeding = async {
            if end.insert(self.feed(&mut poller, input).await).is_err() {
                failed.cancel();
            }
            std::future::pending().await
        };
        let ending = tokio::select! {
            biased;
            ending = self.supervisor.run_command(lease, extras, stop) => ending?,
            never = feeding => never,
        };
        match end.transpose()? {
            Some(End::OfShard(last)) if is_done(ending) => {
                // It may have read ahead into a buffer, and left before it came to the rest.
                let stored =
                    lease.last_checkpoint().filter(|it| Some(it) != first_checkpoint.as_ref());
                if let Some((stored, last)) = stored.zip(last)
                    && stored.parse::<Cursor>().ok().as_ref() != Some(&last)
                {
                    let fault = format!(
                        "the command exited at the checkpoint {stored}, and the shard ends at \
                         {last}; it should checkpoint the last record when its input ends"
                    );
                    return Err(fault.into());
                }
                Ok(poller.finish().await?)
            }
            _ if lease.is_stop_requested() && ending.status().success() => Ok(()),
            _ if is_done(ending) => Err("the command exited before its input ended".into()),
            _ => Err(format!("the command ended with {}", ending.status()).into()),
        }
    }

    /// Never ends the input in the middle of a line.
    async fn feed(&self, poller: &mut Poller<'_>, mut input: Input) -> Result<End> {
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
            for record in &fetched.records {
                if lease.is_stop_requested() {
                    break 'feeding Ok(End::Stopped);
                }
                input.write(&line(record)).await.map_err(&broken)?;
                lease.record_load(record.data.len() as f64);
            }
            last = fetched.records.last().map(Record::cursor).or(last);
            input.drained().await.map_err(&broken)?;
            poller.delivered(0, fetched.behind);
        };
        input.drained().await.map_err(broken)?;
        end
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
