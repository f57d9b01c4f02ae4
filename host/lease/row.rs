//! A lease's row, and each conditional write that is made to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Failure, ScheduleProgress};
use crate::member::{Member, stated_duration};
use crate::names::{Checkpoint, Incarnation, Key, Labels, MemberId, Token, WorkerName};
use crate::runtime::millis;
use crate::store::{Change, Condition};

/// A clock past this is wrong, and must not push tokens beyond what JSON numbers hold exactly.
const LATEST_CLOCK_MS: u64 = 1 << 52;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeaseRow {
    pub incarnation: Incarnation,
    /// Every write raises it, so a holder's write that lands late is refused.
    pub version: u64,
    /// Operators' writes raise this too, and test it in place of the version. Otherwise a holder
    /// that checkpoints without pause would win every race against them.
    pub edits: u64,

    pub holder: Option<MemberId>,
    #[serde(default)]
    pub holder_duration_ms: u64,
    /// That of the latest take. It is never above the version.
    pub token: Option<Token>,
    /// The member that made that take. It stays when the row is freed.
    pub taken_by: Option<MemberId>,
    /// The incarnation at that take.
    pub taken_in: Option<Incarnation>,
    pub taken_at_ms: Option<u64>,
    pub address: Option<Box<HolderAddress>>,
    /// When the last holder released it for a handoff. The next take clears it.
    pub handed_over_at_ms: Option<u64>,
    pub checkpoint: Option<Checkpoint>,
    pub checkpoint_at_ms: Option<u64>,
    pub failure: Option<Box<Failure>>,
    pub schedule: Option<Box<ScheduleProgress>>,

    #[serde(default)]
    pub parents: Vec<Key>,
    #[serde(default)]
    pub labels: Labels,
    pub pin: Option<WorkerName>,
    pub move_request: Option<MoveRequest>,
    /// When an operator last asked for a run outside the schedule. It only rises.
    pub run_request_ms: Option<u64>,
    /// An operator has asked the holding under this token to stop, so that another begins.
    pub restart_token: Option<Token>,
    /// Its labels, `run_request_ms` or `restart_token` have changed since the latest take.
    #[serde(default)]
    pub edited: bool,
    #[serde(default)]
    pub paused: bool,
    #[serde(default)]
    pub finished: bool,
    /// A tombstone. It keeps holder and version for the key's next incarnation.
    #[serde(default)]
    pub deleted: bool,
}

/// It counts only under its token, because a take by a worker with no address leaves it in the row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HolderAddress {
    url: Address,
    token: Token,
}

/// An operator's request. The next take, by anyone, makes it obsolete, so no one has to clear it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoveRequest {
    pub to: MemberId,
    /// The row's token when it was made, or 0.
    pub after: u64,
}

pub(crate) struct RowWrite {
    pub condition: Condition,
    pub change: Change,
}

impl LeaseRow {
    pub fn new(incarnation: Incarnation, parents: Vec<Key>, labels: Labels) -> Self {
        Self {
            incarnation,
            version: 1,
            edits: 0,
            holder: None,
            holder_duration_ms: 0,
            token: None,
            taken_by: None,
            taken_in: None,
            taken_at_ms: None,
            address: None,
            handed_over_at_ms: None,
            checkpoint: None,
            checkpoint_at_ms: None,
            failure: None,
            schedule: None,
            parents,
            labels,
            pin: None,
            move_request: None,
            run_request_ms: None,
            restart_token: None,
            edited: false,
            paused: false,
            finished: false,
            deleted: false,
        }
    }

    /// Whether it may run, as far as this row alone can tell.
    pub fn is_runnable(&self) -> bool {
        !(self.paused || self.finished || self.deleted)
    }

    pub fn blocks_children(&self) -> bool {
        !(self.finished || self.deleted)
    }

    pub fn requested_destination(&self) -> Option<MemberId> {
        let token = self.token.map_or(0, Token::get);
        self.move_request.filter(|request| request.after == token).map(|request| request.to)
    }

    pub fn is_asked_to_restart(&self) -> bool {
        self.restart_token.is_some() && self.restart_token == self.token
    }

    /// The address that the present holder has given, with its token.
    pub fn holder_address(&self) -> Option<(&Address, Token)> {
        let HolderAddress { url, token } = self.address.as_deref()?;
        (self.holder.is_some() && self.token == Some(*token)).then_some((url, *token))
    }

    pub fn holder_duration(&self) -> Duration {
        stated_duration(self.holder_duration_ms)
    }

    /// The row without the parts that change at every checkpoint or scheduled run.
    pub fn without_progress(self) -> Self {
        Self { version: 0, checkpoint: None, checkpoint_at_ms: None, schedule: None, ..self }
    }

    pub fn unchanged(&self) -> Condition {
        self.same_incarnation().equals("version", self.version)
    }

    fn same_incarnation(&self) -> Condition {
        Condition::present().equals("incarnation", self.incarnation)
    }

    pub fn creation(&self) -> RowWrite {
        RowWrite { condition: Condition::absent(), change: Change::to(self) }
    }

    /// `floor` must have been read after this row, if the row has never been taken. The time of day
    /// is a second floor, which keeps tokens rising when the store has lost the earlier ones.
    pub fn take(
        &self,
        taker: &Member,
        floor: u64,
        now_ms: u64,
        address: Option<&Address>,
    ) -> RowWrite {
        let (token, version) =
            self.token_and_version_above(self.token.map_or(floor, Token::get), now_ms);
        let change = (Change::default().set("version", version).set("token", token))
            .set("holder", taker.id)
            .set("taken_by", taker.id)
            .set("taken_in", self.incarnation)
            .set("holder_duration_ms", millis(taker.timing.lease))
            .set("taken_at_ms", now_ms)
            .remove("handed_over_at_ms")
            .remove("edited");
        let change = match address {
            Some(address) => Self::addressing(change, address, Token(token)),
            None => change,
        };
        RowWrite { condition: self.unchanged(), change }
    }

    pub fn token_and_version_above(&self, last: u64, now_ms: u64) -> (u64, u64) {
        let token = last.saturating_add(1).max(now_ms.min(LATEST_CLOCK_MS));
        (token, self.version.saturating_add(1).max(token))
    }

    pub fn holder_write(&self, change: Change) -> RowWrite {
        RowWrite { condition: self.unchanged(), change: change.increment("version") }
    }

    /// A holder's write that transactions cannot keep from applying, since it tests the holding and
    /// not the exact version. It must not set the checkpoint or the schedule.
    pub fn holding_write(&self, change: Change) -> RowWrite {
        let condition = (self.same_incarnation().at_least("version", self.version))
            .equals("holder", self.holder)
            .equals("token", self.token);
        RowWrite { condition, change: change.increment("version") }
    }

    pub fn operator_write(&self, change: Change) -> RowWrite {
        let condition = self.same_incarnation().equals("edits", self.edits);
        RowWrite { condition, change: change.increment("version").increment("edits") }
    }

    /// An operator's write that a running handler must hear of.
    pub fn announced_write(&self, change: Change) -> RowWrite {
        self.operator_write(change.set("edited", true))
    }

    /// Adds this new row, where there is no row or only a tombstone.
    pub fn addition(&self, tombstone: Option<&Self>) -> RowWrite {
        tombstone.map_or_else(|| self.creation(), |old| old.revival(self))
    }

    pub fn removal(&self) -> RowWrite {
        self.operator_write(Change::default().set("deleted", true))
    }

    /// Turns a tombstone into `fresh`. A holder that has not released it is still waited for.
    fn revival(&self, fresh: &Self) -> RowWrite {
        let change = (Change::default().set("incarnation", fresh.incarnation))
            .set("parents", &fresh.parents)
            .set("labels", &fresh.labels);
        let past = ["checkpoint", "checkpoint_at_ms", "pin", "paused", "finished", "deleted"];
        let past = past.into_iter().chain(["move_request", "handed_over_at_ms", "failure"]);
        let past = past.chain(["schedule", "run_request_ms", "edited"]);
        self.operator_write(past.fold(change, Change::remove))
    }

    /// The holder, if there is one, must have ended.
    pub fn rewind(&self, checkpoint: Option<&Checkpoint>, now_ms: u64) -> RowWrite {
        let change = Self::checkpointing(checkpoint, now_ms).remove("holder").remove("finished");
        RowWrite { condition: self.unchanged(), ..self.operator_write(change) }
    }

    pub fn addressing(change: Change, url: &Address, token: Token) -> Change {
        change.set("address", HolderAddress { url: url.clone(), token })
    }

    /// The holder under `token` must have ended.
    pub fn address_removal(incarnation: Incarnation, token: Token) -> RowWrite {
        let condition =
            Condition::present().equals("incarnation", incarnation).equals("token", token);
        RowWrite { condition, change: Change::default().remove("address").increment("version") }
    }

    pub fn checkpointing(checkpoint: Option<&Checkpoint>, now_ms: u64) -> Change {
        Change::default().set("checkpoint", checkpoint).set("checkpoint_at_ms", now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_changes_nothing_but_progress() {
        let before = LeaseRow::new(Incarnation(1), Vec::new(), Labels::new());
        let checkpoint = Checkpoint::new("7").ok();
        let after =
            LeaseRow { version: 2, checkpoint, checkpoint_at_ms: Some(1), ..before.clone() };
        assert_eq!(after.without_progress(), before.without_progress());
    }
}
