//! A member's row in the store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::timing::{LEASE_DURATIONS, Timing};
use crate::names::{MemberId, WorkerName};
use crate::runtime::millis;
use crate::store::{Change, Condition, Digest};

/// It stays under 1 KB, because every beat pays for the whole row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberRow {
    pub name: WorkerName,
    pub role: MemberRole,
    /// The release of Leasehold that it runs. 0.1.0 states none.
    pub release: Option<String>,
    pub duration_ms: u64,
    pub capacity: f64,
    pub max_leases: Option<u32>,
    /// Set if it warms up for the leases that move to it.
    pub prepare_timeout_ms: Option<u64>,
    /// The member that this one replaces, in the same process.
    pub predecessor: Option<MemberId>,
    pub joined_at_ms: u64,
    /// The store's epoch when it joined.
    pub epoch: Option<u64>,

    // Written by beats.
    pub beats: u64,
    pub beat_at_ms: u64,
    pub leaving: bool,
    pub report: Option<Digest>,
    /// When it last completed a round as the leader.
    pub round_at_ms: Option<u64>,
    /// From the leader. While it stays the same, a standby has nothing new to read.
    pub fleet_revision: Option<u64>,

    // Written by the leader.
    pub assignment: Option<Digest>,
    pub assignment_version: u64,
    /// Names the leases that it holds, and that an operator has changed since it took them.
    pub edited_leases: Option<Digest>,
    pub standby: bool,
    pub set_aside: Option<SetAside>,

    /// Final. Once this is set, the member's leases may be taken.
    pub ended: bool,
    pub successor: Option<MemberId>,
}

/// A worker has failed a lease that another could run. It is given no leases but for a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SetAside {
    /// By the worker's own clock. Only a lease that it took later can show that it has recovered.
    pub since_ms: u64,
    /// How long such a lease must run.
    pub probation_ms: u64,
    /// How often it has been probed.
    pub probes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum MemberRole {
    Worker,
    /// It holds permits, or waits for them.
    Claimant,
    /// One that a later release added. It is given no leases.
    #[serde(other)]
    Other,
}

/// A stated lease duration, bounded so that a mistyped one cannot hold up a lease for ever.
pub(crate) fn stated_duration(duration_ms: u64) -> Duration {
    Duration::from_millis(duration_ms).clamp(*LEASE_DURATIONS.start(), *LEASE_DURATIONS.end())
}

impl MemberRow {
    pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

    pub fn claimant(name: WorkerName, timing: Timing, epoch: Option<u64>, now_ms: u64) -> Self {
        Self {
            name,
            role: MemberRole::Claimant,
            release: Some(Self::RELEASE.into()),
            duration_ms: millis(timing.lease),
            capacity: 0.0,
            max_leases: None,
            prepare_timeout_ms: None,
            predecessor: None,
            joined_at_ms: now_ms,
            epoch,
            beats: 0,
            beat_at_ms: now_ms,
            leaving: false,
            report: None,
            round_at_ms: None,
            fleet_revision: None,
            assignment: None,
            assignment_version: 0,
            edited_leases: None,
            standby: false,
            set_aside: None,
            ended: false,
            successor: None,
        }
    }

    /// A guess from the wall clock. Never take a lease or declare a death because of it.
    pub fn seems_alive(&self, now_ms: u64) -> bool {
        !self.ended && now_ms.abs_diff(self.beat_at_ms) < millis(self.duration())
    }

    pub fn duration(&self) -> Duration {
        stated_duration(self.duration_ms)
    }

    /// What is fixed when the member joins, and decides whether it is given leases.
    pub fn identity(&self) -> impl PartialEq {
        (&self.name, self.role, self.duration_ms, self.max_leases, self.predecessor)
    }

    pub fn if_not_ended() -> Condition {
        Condition::present().differs("ended", true)
    }

    pub fn ending() -> Change {
        Change::default().set("ended", true)
    }
}
