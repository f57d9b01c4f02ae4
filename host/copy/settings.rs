//! Planning the fleet's settings and its pools' sizes, and marking a copy as incomplete.
//!
//! A copy notes a digest of what it wrote, by which the next one
//! tells which side an operator has changed.
//!
//! That side's value is kept, and it is a conflict if both have changed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::Draft;
use super::row_write::{RowWrite, edited};
use super::snapshot::{Snapshot, number};
use super::{Action, COPIED, Snapshots};
use crate::fleet::rows::Settings;
use crate::permit::decode_pool;
use crate::store::{Change, Digest, FORMAT, INCOMPLETE_FORMAT, Kind, Row};
use crate::{Error, Result};

/// The attribute of the settings that names the source of an incomplete copy.
const COPYING: &str = "copying";
/// The attributes that no operator chooses.
const BOOKKEEPING: [&str; 14] = [
    "format",
    "version",
    "incarnation",
    "extent",
    "queue",
    "tickets",
    "draw",
    "finished",
    "releases",
    "resizing",
    "used_at_ms",
    "duration_ms",
    COPIED,
    COPYING,
];

pub(super) fn incomplete_copy_from(side: &Snapshot) -> Option<&str> {
    let row = side.row(Kind::Control, Settings::KEY)?;
    row.0.get(COPYING)?.as_str().filter(|_| number(row, "format") == Some(INCOMPLETE_FORMAT))
}

/// The row as it would be without the mark of an incomplete copy, or the default settings.
fn unmarked(side: &Snapshot) -> Row {
    match side.row(Kind::Control, Settings::KEY) {
        Some(row) if incomplete_copy_from(side).is_none() => row.clone(),
        Some(row) => without_mark(row),
        None => edited(&Row::default(), Change::to(&Settings::default().in_lowest_format())),
    }
}

/// The mark has replaced the row's format, so that is worked out again.
fn without_mark(marked: &Row) -> Row {
    let row = edited(marked, Change::default().set("format", FORMAT).remove(COPYING));
    let format = row.decode().map_or(FORMAT, |it: Settings| it.in_lowest_format().format);
    edited(&row, Change::default().set("format", format))
}

pub(super) fn decode(name: &str, side: &Snapshot) -> Result<Settings> {
    unmarked(side).decode().map_err(|fault| {
        let message = format!("the {name}'s row \"settings\" cannot be read: {fault}");
        Error::StoreUnusable(message.into())
    })
}

/// The first and the last write of a copy.
pub(super) struct SettingsWrites {
    /// Keeps workers from starting on the target.
    pub begin: RowWrite,
    /// Stores the settings, and lets workers start.
    pub complete: RowWrite,
    /// They are needed even if nothing else is written.
    pub are_needed: bool,
}

/// `origin` names the source for people.
pub(super) fn plan(seen: &Snapshots, origin: &str, draft: &mut Draft) -> Result<SettingsWrites> {
    let (source, target) = (unmarked(&seen.source), unmarked(&seen.target));
    let action = decide(&source, &target);
    let is_copied = matches!(action, Action::Update | Action::Same);
    if is_copied {
        let settings = decode("source", &seen.source)?;
        draft.blobs.extend(settings.blobs());
    }
    draft.report.add(Kind::Control, Settings::KEY, action);

    let version = number(&target, "version").unwrap_or_default();
    let mark = Change::default().set("format", INCOMPLETE_FORMAT).set(COPYING, origin);
    let incomplete = edited(&target, mark.set("version", version.wrapping_add(1)));
    let last = Change::default().set("version", version.wrapping_add(2));
    let complete = if is_copied {
        edited(&source, last.set(COPIED, content(&source)))
    } else {
        edited(&target, last)
    };
    let write = |seen, row| RowWrite::new(Kind::Control, Settings::KEY, seen, row);
    Ok(SettingsWrites {
        are_needed: incomplete_copy_from(&seen.target).is_some()
            || (is_copied && !is_copy_of(&target, &source)),
        begin: write(seen.target.row(Kind::Control, Settings::KEY), incomplete.clone()),
        complete: write(Some(&incomplete), complete),
    })
}

#[derive(Default, Deserialize)]
struct PoolCounts {
    version: u64,
    size: u32,
    extent: u32,
    tickets: Option<u64>,
}

pub(super) fn plan_pools(seen: &Snapshots, draft: &mut Draft) {
    let writes = (seen.source.rows(Kind::Pools).iter())
        .filter_map(|(name, row)| plan_pool(name, row, seen.target.row(Kind::Pools, name), draft));
    let writes = Vec::from_iter(writes);
    draft.stage(writes);
}

fn plan_pool(
    name: &str,
    source: &Row,
    target: Option<&Row>,
    draft: &mut Draft,
) -> Option<RowWrite> {
    let (ours, theirs) = match (decode_pool(source), target.map(decode_pool).transpose()) {
        (Ok(ours), Ok(theirs)) => (ours, theirs.unwrap_or_default()),
        (Err(fault), _) => {
            return draft.unreadable_in_source(Kind::Pools, name, &fault, source, target);
        }
        (_, Err(fault)) => {
            draft.unreadable_in_target(Kind::Pools, name, &fault);
            return None;
        }
    };
    let action = target.map_or(Action::Create, |target| decide(source, target));
    let is_copied = matches!(action, Action::Create | Action::Update | Action::Same);
    draft.report.add(Kind::Pools, name, action);
    let is_needed = is_copied && !target.is_some_and(|target| is_copy_of(target, source));
    is_needed.then(|| RowWrite::new(Kind::Pools, name, target, idle_pool(source, ours, theirs)))
}

/// Its waiters have lapsed, and a resizing has no holders left to wait for.
fn idle_pool(row: &Row, source: PoolCounts, target: PoolCounts) -> Row {
    let change = (Change::default().set("queue", json!([])).remove("resizing"))
        .set("finished", source.tickets)
        .set("version", source.version.max(target.version.saturating_add(1)))
        .set("extent", source.size.max(source.extent).max(target.extent))
        .set(COPIED, content(row));
    edited(row, change)
}

fn decide(source: &Row, target: &Row) -> Action {
    let (ours, theirs) = (content(source), content(target));
    let last_copied = copied_content(target).unwrap_or_else(|| content(&Row::default()));
    // On the way back, it is the source that remembers what the target had.
    let is_target_unchanged = theirs == last_copied || Some(theirs) == copied_content(source);
    match (ours == last_copied, is_target_unchanged) {
        _ if ours == theirs => Action::Same,
        (false, true) => Action::Update,
        (true, false) => Action::Ahead,
        _ => Action::conflict("it has been set differently in the two stores"),
    }
}

fn is_copy_of(target: &Row, source: &Row) -> bool {
    [copied_content(target), Some(content(target))] == [Some(content(source)); 2]
}

/// A digest of what operators have chosen. An empty attribute counts as an absent one.
fn content(row: &Row) -> Digest {
    let empty = [Value::Null, json!(false), json!({}), json!([])];
    let chosen = row.0.iter().filter(|(name, _)| !BOOKKEEPING.contains(&name.as_str()));
    let mut chosen = json!(BTreeMap::from_iter(chosen.filter(|(_, value)| !empty.contains(value))));
    chosen.sort_all_objects();
    Digest::of(chosen.to_string().as_bytes())
}

fn copied_content(row: &Row) -> Option<Digest> {
    row.0.get(COPIED)?.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of this size, which had the size `copied` when it was last copied to its store.
    fn pool(size: u32, copied: Option<u32>) -> Row {
        let sized = |size| edited(&Row::default(), Change::default().set("size", size));
        edited(&sized(size), Change::default().set(COPIED, copied.map(|it| content(&sized(it)))))
    }

    #[test]
    fn the_side_that_an_operator_has_changed_wins() {
        assert_eq!(decide(&pool(2, None), &pool(2, None)), Action::Same);
        assert_eq!(decide(&pool(2, None), &Row::default()), Action::Update);
        assert_eq!(decide(&Row::default(), &pool(2, None)), Action::Ahead);
        assert_eq!(decide(&pool(3, None), &pool(2, Some(2))), Action::Update);
        assert_eq!(decide(&pool(2, None), &pool(3, Some(2))), Action::Ahead);
        assert_eq!(decide(&pool(3, Some(2)), &pool(2, None)), Action::Update);
    }

    #[test]
    fn changes_on_both_sides_conflict() {
        assert!(decide(&pool(2, None), &pool(3, None)).fault().is_some());
        assert!(decide(&pool(4, None), &pool(3, Some(2))).fault().is_some());
        assert!(decide(&pool(2, Some(3)), &pool(3, Some(2))).fault().is_some());
    }
}
