//! The two migration rows: who decides where leases go, and where the other rows live.
//!
//! During KCL 3.5's move to a single table, the lock stays in the side table until the move is
//! complete. Our workers report wherever Java's do.

use std::fmt;

use super::item::number;
use super::{Item, ItemUpdate, Malformed, text};

/// Who decides which worker has a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Each worker takes leases for itself, by count, as in KCL 2.
    Taker,
    /// One leader assigns them, as in KCL 3.
    Leader,
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Taker => "taker",
            Self::Leader => "leader",
        })
    }
}

/// How far a fleet has come from KCL 2 to KCL 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientVersion {
    /// There is no row.
    NotBegun,
    RolledBack,
    /// Workers still take, but already report.
    Upgrading,
    Upgraded,
}

/// Where the rows that are not leases live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    SideTables,
    /// KCL 3.5's, and KCL 2's, which has no such rows.
    SingleTable,
}

/// How far KCL 3.5 has come in moving a fleet from side tables to a single one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableMove {
    /// Older releases may be running, or may come back. They fail on a worker's row among the leases.
    NotBegun,
    /// All run 3.5. Those that are configured for the move report to the lease table.
    Deployed,
    /// All report to the lease table. One report to the side table would take the move back.
    Pending,
    /// Also for a fleet that has no side tables.
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MigrationState {
    pub client_version: ClientVersion,
    pub table_move: TableMove,
    /// Java workers report to the lease table, although the move is not complete. It takes a scan
    /// to know, so only workers look.
    pub java_is_moving: bool,
}

impl ClientVersion {
    pub const KEY: &str = "Migration3.0";

    pub fn read(item: Option<&Item>) -> Result<Self, Malformed> {
        let Some(item) = item else { return Ok(Self::NotBegun) };
        item.required("cv", |state| match state.as_s().ok()?.strip_prefix("CLIENT_VERSION_")? {
            "INIT" => Some(Self::NotBegun),
            "2X" => Some(Self::RolledBack),
            "UPGRADE_FROM_2X" => Some(Self::Upgrading),
            "3X_WITH_ROLLBACK" | "3X" => Some(Self::Upgraded),
            _ => None,
        })
    }

    /// What the first worker of a new KCL 3 application writes.
    pub fn first_row(by: &str, now_ms: u64) -> ItemUpdate {
        let write = ItemUpdate::default().expect("cv", None).set("cv", text("CLIENT_VERSION_3X"));
        write.set("mb", text(by)).set("mts", number(now_ms))
    }
}

impl TableMove {
    pub const KEY: &str = "TableMigration3.5";

    /// For a fleet that has a coordinator table.
    pub fn read(item: Option<&Item>) -> Self {
        match item.and_then(|item| item.text("tm")?.strip_prefix("TABLE_MIGRATION_STATUS_")) {
            Some("DEPLOYED") => Self::Deployed,
            Some("PENDING") => Self::Pending,
            Some("COMPLETE") => Self::Complete,
            _ => Self::NotBegun,
        }
    }

    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Deployed | Self::Pending)
    }
}

impl MigrationState {
    pub fn mode(self) -> Mode {
        if self.client_version == ClientVersion::Upgraded { Mode::Leader } else { Mode::Taker }
    }

    /// The side tables are in use until the move is complete.
    pub fn layout(self) -> Layout {
        if self.table_move == TableMove::Complete {
            Layout::SingleTable
        } else {
            Layout::SideTables
        }
    }

    /// Where the lock is, if there is a leader.
    pub fn lock_layout(self) -> Option<Layout> {
        (self.mode() == Mode::Leader).then_some(self.layout())
    }

    /// Where our workers report, if they do. They follow Java's, whose move waits for the side table
    /// to be empty.
    pub fn report_layout(self) -> Option<Layout> {
        let has_moved = self.java_is_moving || self.table_move == TableMove::Pending;
        matches!(self.client_version, ClientVersion::Upgrading | ClientVersion::Upgraded)
            .then_some(if has_moved { Layout::SingleTable } else { self.layout() })
    }
}
