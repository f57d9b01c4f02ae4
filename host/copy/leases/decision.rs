//! Deciding which side's row of a lease is kept. Checkpoints are opaque, and are never ordered.
//!
//! A row is replaced by one that descends from it, unless that undoes its progress. If neither
//! descends from the other they conflict, unless they say the same or the target's is unused. A
//! rewind counts as progress once a worker has taken the lease at the new checkpoint.

use std::cmp::Ordering;

use serde::Deserialize;

use crate::copy::Action;
use crate::copy::received::Received;
use crate::copy::version_vector::{CopyMark, VersionVector};
use crate::lease::{FinishedRun, LeaseRow};
use crate::names::Token;
use crate::store::{Row, Unreadable};

const BOTH_CHANGED: &str = "it has changed in both stores since it was last copied";
const UNRELATED: &str = "the target has a lease of this key with another origin";
const REWOUND: &str =
    "it was rewound or added again in the source, and a copy moves no checkpoint back";
const GONE_FROM_TARGET: &str = "it seems to have been removed in the target, so it is not added";
const GONE_FROM_SOURCE: &str = "it seems to have been removed in the source, but is kept";

/// A readable row of a lease or a permit.
pub(super) struct StoredLease {
    pub row: LeaseRow,
    pub vector: VersionVector,
    is_copy: bool,
}

/// What a side knows of the leases that it no longer has.
#[derive(Default)]
pub(super) struct Past {
    pub floor: u64,
    pub received: Received,
}

impl StoredLease {
    pub fn decode(row: &Row) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Extras {
            copied: Option<CopyMark>,
            /// A permit's successor may have used this without recording it.
            next_token: Option<Token>,
        }
        let (Extras { copied, next_token }, row): (_, LeaseRow) = (row.decode()?, row.decode()?);
        let row = LeaseRow { token: row.token.max(next_token), ..row };
        let vector = VersionVector::of(&row, copied.as_ref());
        Ok(Self { row, vector, is_copy: copied.is_some() })
    }

    fn has_progress(&self) -> bool {
        !self.row.deleted
            && (self.row.checkpoint.is_some() || self.row.finished || last_run(&self.row).is_some())
    }

    /// It is as a worker's `--shards` or `lease add` left it, though it may have been held.
    fn is_unused(&self) -> bool {
        !self.has_progress() && self.row.edits == 0
    }

    /// Whether a fleet would do the same with either row.
    fn agrees_with(&self, other: &Self) -> bool {
        fn content(it: &LeaseRow) -> Option<impl PartialEq> {
            let content =
                (&it.checkpoint, it.finished, it.paused, &it.pin, &it.labels, &it.parents);
            (!it.deleted).then_some((content, last_run(it)))
        }
        content(&self.row) == content(&other.row)
    }

    /// Whether an operator has undone the progress of `earlier`, from which this row descends.
    fn undoes(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.row, &earlier.row);
        // Only a holder or an operator writes a checkpoint, and a holder takes the lease first.
        let was_taken = (now.taken_by, now.taken_at_ms) != (then.taken_by, then.taken_at_ms);
        let is_progress = was_taken && now.incarnation == then.incarnation && self.has_progress();
        let is_rewound = now.checkpoint != then.checkpoint && !is_progress;
        !now.deleted && earlier.has_progress() && (is_rewound || (then.finished && !now.finished))
    }
}

fn last_run(row: &LeaseRow) -> Option<&FinishedRun> {
    row.schedule.as_ref()?.last_run.as_ref()
}

impl Past {
    /// This side has had exactly this state of the row, and has collected a later one.
    fn has_removed(&self, lease: &StoredLease) -> bool {
        let version = lease.row.version;
        self.received.get(&lease.row.incarnation) == Some(&version) && version < self.floor
    }

    /// A side keeps no record of what was copied from it, so any copy may have come from there.
    fn may_have_removed(&self, lease: &StoredLease) -> bool {
        let copied_at = lease.vector.lowest_version().filter(|_| lease.is_copy);
        let had = self.received.get(&lease.row.incarnation).copied().or(copied_at);
        had.is_some_and(|version| version < self.floor)
    }
}

pub(super) fn only_in_source(source: &StoredLease, target: &Past) -> Action {
    if source.row.deleted || !target.may_have_removed(source) {
        Action::Create
    } else if source.row.finished || target.has_removed(source) {
        Action::Ahead
    } else {
        Action::conflict(GONE_FROM_TARGET)
    }
}

/// `None` if the lease does not concern the copy.
pub(super) fn only_in_target(target: &StoredLease, source: &Past) -> Option<Action> {
    if !target.row.deleted && source.has_removed(target) {
        return Some(Action::Remove);
    }
    let is_in_doubt = target.row.blocks_children() && source.may_have_removed(target);
    is_in_doubt.then(|| Action::conflict(GONE_FROM_SOURCE))
}

pub(super) fn in_both(source: &StoredLease, target: &StoredLease, target_past: &Past) -> Action {
    let is_removal = source.row.deleted && !target.row.deleted;
    let replace = if is_removal { Action::Remove } else { Action::Update };
    match source.vector.partial_cmp(&target.vector) {
        Some(Ordering::Less) => Action::Ahead,
        Some(Ordering::Equal) if source.agrees_with(target) => Action::Same,
        Some(Ordering::Equal) => Action::conflict(BOTH_CHANGED),
        Some(Ordering::Greater) if source.undoes(target) => Action::conflict(REWOUND),
        Some(Ordering::Greater) => replace,
        None if source.agrees_with(target) => replace,
        None if source.vector.is_related_to(&target.vector) => {
            if target.is_unused() {
                replace
            } else {
                Action::conflict(BOTH_CHANGED)
            }
        }
        None if source.row.deleted || target_past.may_have_removed(source) => {
            Action::conflict(UNRELATED)
        }
        None if target.is_unused() || target.row.deleted => replace,
        None => Action::conflict(UNRELATED),
    }
}
