//! What the fleet stores, and each write that it makes.

mod change_log;
mod held_leases;
mod join_count;
mod lease_metrics;
mod report;
mod requirements;
mod settings;
mod version_floor;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::change_log::{ChangeLog, Changes, note_changes};
pub(crate) use self::held_leases::ReportedLease;
pub(crate) use self::join_count::{JOINS, count_join};
pub(crate) use self::lease_metrics::LeaseMetrics;
pub(crate) use self::report::{PolicyHealth, Report};
pub(crate) use self::requirements::{Requirements, read_requirements};
pub(crate) use self::settings::{ReplayMark, ReplayStage, Settings, check_format};
#[allow(unused_imports, reason = "only the binary uses them")]
pub(crate) use self::version_floor::{FLOOR, floor_in};
pub(crate) use self::version_floor::{raise_floor, read_floor};
use crate::names::Key;

/// The keys that one member should hold. It is stored as a document, and never changed.
pub(crate) type Assignment = BTreeSet<Key>;

/// The control row that holds leadership, which is a lease like any other.
pub(crate) const LEADER: &str = "leader";

/// Some of a member's leases, each with its row's count of edits.
pub(crate) type EditedLeases = BTreeMap<Key, u64>;
