//! Finding the record that `LATEST` meant at some time, for a protocol that cannot store a time.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::poller::SHORTEST_GAP;
use super::reader::MAX_RECORDS;
use super::{Cursor, Position, SequenceNumber, Stream};
use crate::Result;

/// The subsequence number that stands for all the parts of a record. No delivered record has it, so
/// it also tells this checkpoint from a handler's.
pub(crate) const WHOLE_RECORD: u64 = i64::MAX as u64;
/// How far back to look, in turn, before looking from the shard's oldest record.
const LOOK_BACK: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_mins(1), Duration::from_hours(1)];
/// Kinesis may give any number of empty pages for a shard that has been idle.
const MOST_READS: u32 = 20;

/// The position from which reading resumes at `time`: the last record before it, or
/// `TRIM_HORIZON` if there is none. `None` if a few reads do not find it.
pub(crate) async fn position_at(
    Stream { client, .. }: &Stream,
    shard: &str,
    time: SystemTime,
) -> Result<Option<Position>> {
    let starts = LOOK_BACK.into_iter().filter_map(|span| time.checked_sub(span).map(Cursor::At));
    let mut reads = 0;
    for start in starts.chain([Cursor::Oldest]) {
        let (mut iterator, mut last) = (client.seek(shard, &start).await?, None);
        loop {
            let Some(page) = iterator.filter(|_| reads < MOST_READS) else { return Ok(None) };
            reads += 1;
            sleep(SHORTEST_GAP).await;
            let reply = client.read(&page, MAX_RECORDS).await?;
            let earlier = reply.records.iter().take_while(|record| {
                let arrived = record.approximate_arrival_timestamp.map(SystemTime::try_from);
                matches!(arrived, Some(Ok(arrived)) if arrived < time)
            });
            let earlier = Vec::from_iter(earlier);
            last = earlier.last().map(|record| record.sequence_number.clone()).or(last);
            let is_caught_up = reply.records.is_empty() && reply.millis_behind_latest == Some(0);
            let has_ended = !reply.child_shards().is_empty();
            if earlier.len() < reply.records.len() || is_caught_up || has_ended {
                break;
            }
            iterator = reply.next_shard_iterator;
        }
        if let Some(last) = last {
            let sequence = last.parse::<SequenceNumber>().ok();
            return Ok(
                sequence.map(|sequence| Position::Record { sequence, subsequence: WHOLE_RECORD })
            );
        }
    }
    Ok(Some(Position::TrimHorizon))
}
