//! What the fleet stores, and each write that it makes.

mod changes;
mod floor;
mod report;
mod settings;

use std::collections::BTreeSet;

pub(crate) use self::changes::{ChangeLog, Changes, note_changes};
pub(crate) use self::floor::{raise_floor, read_floor};
pub(crate) use self::report::{Holding, PolicyHealth, Report};
pub(crate) use self::settings::{Settings, check_format};
use crate::names::Key;

/// The keys that one member should hold. It is stored as a document, and never changed.
pub(crate) type Assignment = BTreeSet<Key>;

/// The control row that holds leadership, which is a lease like any other.
pub(crate) const LEADER: &str = "leader";
