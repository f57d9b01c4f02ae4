//! Descriptions of leases and workers. REST and `--json` serialize these directly.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::ScheduleInfo;
use crate::lease::{Address, Failure, Lag};
use crate::names::{Checkpoint, Key, Labels, MemberId, Token, WorkerName};

/// One lease. Times are in milliseconds since the Unix epoch, by the clock of whoever wrote them.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LeaseInfo {
    /// The piece of work.
    pub key: Key,
    /// Whether it runs.
    pub state: LeaseState,
    /// The worker that holds it.
    pub owner: Option<WorkerName>,
    /// That worker's `id`, since names need not be unique.
    pub owner_id: Option<String>,
    /// Where its holder takes requests.
    pub address: Option<Address>,
    /// The worker that is about to hold it.
    pub destination: Option<WorkerName>,
    /// Why it has no holder, is stalled or failing, or did not move.
    pub why: Option<String>,
    /// What an operator can do about that.
    pub remedy: Option<String>,
    /// Its handler's latest error, until it has made progress again.
    pub error: Option<String>,
    /// How often its handler has failed since it last made progress.
    pub failures: u32,
    /// The workers on which it has, the latest last.
    pub failed_on: Vec<WorkerName>,
    /// The token of its latest holding.
    pub token: Option<Token>,
    /// When that holding began.
    pub taken_at_ms: Option<u64>,
    /// Its latest checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// When that was written.
    pub checkpoint_at_ms: Option<u64>,
    /// Its runs, if it has a schedule.
    pub schedule: Option<ScheduleInfo>,
    /// Its smoothed load, as last reported.
    pub load: Option<f64>,
    /// How much work waits, as its holder last reported. For a shard it is records, and a lower bound.
    pub backlog: Option<u64>,
    /// For a shard, the age of the oldest record that waits.
    pub behind_ms: Option<u64>,
    /// For a shard, the age at which its stream drops a record.
    pub retention_ms: Option<u64>,
    /// The only worker name that may hold it.
    pub pin: Option<WorkerName>,
    /// The leases that must finish first.
    pub parents: Vec<Key>,
    /// Its labels.
    pub labels: Labels,
    /// Facts for people that only this fleet's protocol has.
    pub details: BTreeMap<String, String>,
    /// The member that an operator has asked for, until the next take.
    #[serde(skip)]
    pub(crate) requested: Option<MemberId>,
}

impl LeaseInfo {
    pub(crate) fn new(key: Key, state: LeaseState) -> Self {
        Self {
            key,
            state,
            owner: None,
            owner_id: None,
            address: None,
            destination: None,
            why: None,
            remedy: None,
            error: None,
            failures: 0,
            failed_on: Vec::new(),
            token: None,
            taken_at_ms: None,
            checkpoint: None,
            checkpoint_at_ms: None,
            schedule: None,
            load: None,
            backlog: None,
            behind_ms: None,
            retention_ms: None,
            pin: None,
            parents: Vec::new(),
            labels: Labels::new(),
            details: BTreeMap::new(),
            requested: None,
        }
    }

    pub(crate) fn with_lag(self, lag: Option<Lag>) -> Self {
        let Some(Lag { backlog, behind_ms, retention_ms }) = lag else { return self };
        Self { backlog: Some(backlog), behind_ms, retention_ms, ..self }
    }

    pub(super) fn lag(&self) -> Option<Lag> {
        let Self { backlog, behind_ms, retention_ms, .. } = *self;
        Some(Lag { backlog: backlog?, behind_ms, retention_ms })
    }

    pub(crate) fn with_failure(self, failure: Option<&Failure>, lease_duration: Duration) -> Self {
        let Some(failure) = failure else { return self };
        let Failure { error, count, workers, .. } = failure.clone();
        let probation = Duration::from_secs(failure.probation(lease_duration).as_secs() + 1);
        let failing = self.state == LeaseState::Failing;
        let worker = workers.last().map_or("a worker", |name| name.as_str());
        let remedy = match self.owner {
            _ if self.schedule.is_some() => {
                "It counts as recovered when a run succeeds. Once the cause is mended, run it now."
                    .into()
            }
            Some(_) => format!(
                "It is running again, and counts as recovered at its next checkpoint, or once this \
                 run has lasted {}.",
                humantime::format_duration(probation)
            ),
            None => {
                "It is tried again by itself. If one record is to blame, rewind past it.".into()
            }
        };
        Self {
            why: failing.then(|| format!("its handler fails on {worker}: {error}")).or(self.why),
            remedy: failing.then_some(remedy).or(self.remedy),
            error: Some(error),
            failures: count,
            failed_on: workers,
            ..self
        }
    }

    /// Its state, and the reason for it, in a sentence.
    pub(crate) fn summary(&self) -> String {
        match (&self.owner, &self.destination, &self.why) {
            (Some(owner), _, Some(why)) => format!("Held by {owner}, but {why}."),
            (Some(owner), _, _) if self.state == LeaseState::Paused => {
                format!("Paused, and {owner} is stopping its work on it.")
            }
            (Some(owner), Some(next), _) if self.state == LeaseState::Warming => {
                format!("Held by {owner}, while {next} warms up for it.")
            }
            (Some(owner), Some(next), _) => format!("Moving from {owner} to {next}."),
            (Some(owner), None, _) => format!("Held by {owner}."),
            (None, _, why) => format!("Not running: {}.", why.as_deref().unwrap_or("it is free")),
        }
    }
}

/// One worker. Times are in milliseconds since the Unix epoch, by its own clock.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkerInfo {
    /// Its name, which other workers may share.
    pub name: WorkerName,
    /// Its member id, which changes whenever it rejoins.
    pub id: String,
    /// Whether it takes leases.
    pub state: WorkerState,
    /// Whether another live worker has the same name.
    pub shares_name: bool,
    /// How many leases it holds.
    pub leases: usize,
    /// The sum of their loads.
    pub load: f64,
    /// Whether it leads.
    pub leader: bool,
    /// Whether it is ready to lead.
    pub standby: bool,
    /// Its size relative to the others.
    pub capacity: f64,
    /// Its cap.
    pub max_leases: Option<u32>,
    /// How long it must be silent before its leases move.
    pub lease_duration_ms: Option<u64>,
    /// When it joined under that id.
    pub joined_at_ms: Option<u64>,
    /// How many beats it has sent since.
    pub beats: Option<u64>,
    /// When the latest was sent.
    pub beat_at_ms: Option<u64>,
    /// Its labels.
    pub labels: Labels,
    /// `cpu`, and whatever else it reports.
    pub metrics: BTreeMap<String, f64>,
    /// Facts for people that only this fleet's protocol has.
    pub details: BTreeMap<String, String>,
}

impl WorkerInfo {
    pub(crate) fn new(name: WorkerName, id: String, state: WorkerState) -> Self {
        Self {
            name,
            id,
            state,
            shares_name: false,
            leases: 0,
            load: 0.0,
            leader: false,
            standby: false,
            capacity: 1.0,
            max_leases: None,
            lease_duration_ms: None,
            joined_at_ms: None,
            beats: None,
            beat_at_ms: None,
            labels: Labels::new(),
            metrics: BTreeMap::new(),
            details: BTreeMap::new(),
        }
    }

    pub(crate) fn role(&self) -> Option<&'static str> {
        self.leader.then_some("leader").or(self.standby.then_some("standby"))
    }
}

/// One page of a list.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Listing<T> {
    /// The entries, in a stable order.
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
        $(#[$doc])*
        #[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::Error;
            fn from_str(text: &str) -> crate::Result<Self> {
                let found = Self::ALL.iter().find(|it| text.trim().eq_ignore_ascii_case(it.as_str()));
                let choices = [$($word,)*].join(", ");
                let refusal = || format!("{text:?} is not valid; choose from {choices}");
                found.copied().ok_or_else(|| crate::Error::Invalid(refusal()))
            }
        }
    };
}
pub(super) use states;

states! {
    /// Whether a lease runs.
    LeaseState {
        /// A worker holds it.
        Held = "held",
        /// Its holder works on while another worker warms up for it.
        Warming = "warming",
        /// It is passing from one worker to another.
        Moving = "moving",
        /// Its holder says that work is waiting, and makes no progress. Or its scheduled run is overdue.
        Stalled = "stalled",
        /// Its handler has failed, and has made no progress since. It is being tried again.
        Failing = "failing",
        /// It could run, but has no holder.
        Unheld = "unheld",
        /// An operator has paused it.
        Paused = "paused",
        /// A parent has not finished.
        Waiting = "waiting",
        /// It is done for good.
        Finished = "finished",
        /// This release cannot read its row.
        Unreadable = "unreadable",
    }
}

states! {
    /// Whether a worker takes leases.
    WorkerState {
        /// It does.
        Live = "live",
        /// It keeps what it has, and has stopped taking more.
        Closed = "closed",
        /// It has failed leases that others could run, and gets no more until it passes a probe.
        SetAside = "set-aside",
        /// An operator is moving its leases away.
        Draining = "draining",
        /// It is shutting down.
        Leaving = "leaving",
        /// It has missed some beats.
        Silent = "silent",
        /// It has been silent for its lease duration, and no other worker has marked it as ended
        /// yet.
        Dead = "dead",
    }
}
