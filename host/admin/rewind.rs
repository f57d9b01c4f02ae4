//! Setting the checkpoint of one paused lease.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Admin;
use crate::history::EventKind;
use crate::lease::LeaseRow;
use crate::member::FailureDetector;
use crate::names::{Checkpoint, Key, MemberId};
use crate::runtime::printable_time;
use crate::shard_model::{Cursor, rewind_target, shard_in};
use crate::{Error, Result};

/// How long to wait for a holder to let go, on top of that holder's lease duration.
pub(super) const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);
const KINESIS_TIMEOUT: Duration = Duration::from_secs(10);
/// No sequence number of the real service is shorter.
const MIN_SEQUENCE_DIGITS: usize = 21;

/// The holders that rows still name, and that have ended.
pub(super) struct EndedHolders(BTreeMap<Key, MemberId>);

impl EndedHolders {
    pub fn check_released(&self, key: &Key, row: &LeaseRow) -> Result<()> {
        match row.holder {
            Some(holder) if self.0.get(key) != Some(&holder) => Err(still_held(key)),
            _ => Ok(()),
        }
    }
}

impl Admin {
    /// Sets or clears the checkpoint of a paused lease, and reopens it if it was finished.
    /// This waits for its holder to let go, so that no last checkpoint can undo the rewind.
    ///
    /// A Kinesis shard takes a record's checkpoint, or whatever a [replay](Self::plan_replay) does.
    /// Anything else is refused.
    pub async fn rewind(&self, key: &str, checkpoint: Option<&str>) -> Result<()> {
        let key = Key::new(key)?;
        let keys = std::slice::from_ref(&key);
        self.shared.source.admit(EventKind::Rewound, keys).await?;
        let checkpoint = match checkpoint {
            Some(text) => Some(self.check_checkpoint(&key, text).await?),
            None => None,
        };
        let ended_holders = self.await_release(keys).await?;
        self.edit_one(EventKind::Rewound, &key, |row, item| {
            ended_holders.check_released(&key, paused(&key, row)?)?;
            let done = row.checkpoint == checkpoint && row.holder.is_none() && !row.finished;
            let write = row.rewind(checkpoint.as_ref(), self.client().env.wall_ms());
            Ok((!done).then(|| (write, item.was(row.checkpoint.as_ref()).now(checkpoint.as_ref()))))
        })
        .await
    }

    /// What a rewind to `text` would store. An operator need not have access to Kinesis, so a sequence
    /// number that it cannot be asked about is judged by its length.
    pub(crate) async fn check_checkpoint(&self, key: &Key, text: &str) -> Result<Checkpoint> {
        let Some((stream, shard)) = shard_in(key) else { return Checkpoint::new(text) };
        let env = &self.client().env;
        let cursor = rewind_target(text, printable_time(env.wall_ms()))?;
        if let Cursor::After { sequence, .. } = &cursor {
            let ask =
                async { self.catalog.as_ref()?.has_position(&stream, shard, &cursor).await.ok() };
            let is_known = env.within(KINESIS_TIMEOUT, ask).await.flatten();
            if !is_known.unwrap_or(sequence.to_string().len() >= MIN_SEQUENCE_DIGITS) {
                return Err(Error::Invalid(format!(
                    "{sequence} is not a sequence number of {shard}; give the checkpoint of one of \
                     its records, a span ago such as 10m, or a time with its zone"
                )));
            }
        }
        Checkpoint::new(cursor.to_string())
    }

    /// Returns once each of these paused leases is free, or its holder has ended.
    pub(super) async fn await_release(&self, keys: &[Key]) -> Result<EndedHolders> {
        let (client, timing) = (self.client(), self.shared.timing);
        let (started, mut detector) = (client.env.now(), FailureDetector::default());
        let (mut awaited, mut ended) = (keys.to_vec(), BTreeMap::new());
        while !awaited.is_empty() {
            let rows = self.read_rows(&std::mem::take(&mut awaited)).await?;
            detector
                .observe_some(client, rows.values().filter_map(|row| row.holder).collect())
                .await?;
            detector.declare_silent_members_dead(client, timing.retry()).await;
            for (key, row) in rows {
                let Some(holder) = paused(&key, &row)?.holder else { continue };
                if detector.has_ended(holder, row.holder_duration()) {
                    ended.insert(key, holder);
                } else if client.env.now() > started + row.holder_duration() + RELEASE_TIMEOUT {
                    return Err(still_held(&key));
                } else {
                    awaited.push(key);
                }
            }
            if !awaited.is_empty() {
                client.env.sleep(timing.retry()).await;
            }
        }
        Ok(EndedHolders(ended))
    }
}

fn paused<'a>(key: &Key, row: &'a LeaseRow) -> Result<&'a LeaseRow> {
    Some(row).filter(|row| row.paused).ok_or_else(|| not_paused(key))
}

pub(super) fn not_paused(key: &Key) -> Error {
    Error::Conflict(format!("the lease {key:?} is not paused; pause it before you rewind it"))
}

fn still_held(key: &Key) -> Error {
    Error::Conflict(format!(
        "the lease {key:?} is still held; try again once its handler has stopped"
    ))
}
