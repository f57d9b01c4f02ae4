//! The status of a whole fleet. REST and `--json` serialize these types directly.

use std::collections::BTreeMap;

use serde::Serialize;

use super::info::states;
use super::{FleetBacklog, LeaseState, ListedLease};
use crate::fleet::rows::{PolicyHealth, Settings};
use crate::names::{Key, WorkerName};
use crate::policy::Activation;
use crate::policy::Shadowing;

/// The fleet at a glance. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The application.
    pub app: String,
    /// That of the most severe concern.
    pub health: Health,
    /// The same in a sentence.
    pub verdict: String,
    /// What needs attention, the most severe first.
    pub concerns: Vec<Concern>,
    /// The worker that leads, if a live one does.
    pub leader: Option<WorkerName>,
    /// When it last completed a round.
    pub last_round_at_ms: Option<u64>,
    /// The active policy.
    pub policy: PolicyStatus,
    /// How many workers are alive.
    pub workers: usize,
    /// How many leases are in each state.
    pub leases: LeaseCounts,
    /// The work that waits, if any lease has reported a backlog.
    pub backlog: Option<FleetBacklog>,
    /// The worker that has the most for its size.
    pub busiest: Option<Busiest>,
    /// Whether an operator has frozen rebalancing.
    pub frozen: bool,
    /// The names of the labels that a worker must share with a lease to run it.
    pub requirements: Vec<String>,
    /// The worker names that are drained, or being drained.
    pub drains: Vec<Drain>,
    /// Facts for people that only this fleet's protocol has.
    pub details: BTreeMap<String, String>,
    /// When the store was read.
    pub read_at_ms: u64,
}

/// Something that an operator should look into.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Concern {
    /// How severe it is.
    pub health: Health,
    /// What is wrong.
    pub summary: String,
    /// Why, or what follows from it.
    pub cause: Option<String>,
    /// The state of the leases concerned.
    pub state: Option<LeaseState>,
    /// The first five of those leases.
    pub keys: Vec<Key>,
    /// The first five of the workers concerned.
    pub workers: Vec<WorkerName>,
}

/// The busiest worker against the mean of those in service, both in proportion to capacity.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Busiest {
    /// The worker.
    pub worker: WorkerName,
    /// 1 is an even fleet.
    pub ratio: f64,
    /// Whether load was compared. If none is reported, numbers of leases are.
    pub by_load: bool,
}

/// How far the drain of a worker name has come.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Drain {
    /// The name.
    pub worker: WorkerName,
    /// Whether a worker of that name is alive.
    pub running: bool,
    /// How many leases it held when the drain began.
    pub leases_at_start: usize,
    /// How many it holds now.
    pub leases_left: usize,
    /// Why it cannot finish, if it cannot.
    pub obstacle: Option<String>,
}

impl Drain {
    pub(crate) fn leases_moved(&self) -> usize {
        self.leases_at_start.saturating_sub(self.leases_left)
    }
}

/// The active policy, and its health under the leader.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PolicyStatus {
    /// Its name, version and settings.
    #[serde(flatten)]
    pub active: Activation,
    /// Whether its calls succeed.
    pub state: PolicyState,
    /// Why its latest call failed.
    pub error: Option<String>,
    /// The last lines that it logged in that call.
    pub log: Vec<String>,
    /// How many moves of its latest plan were dropped, by reason.
    pub dropped: BTreeMap<String, u32>,
    /// What a rollback would activate.
    pub previous: Option<Activation>,
    /// The candidate that runs beside it.
    pub shadow: Option<Shadowing>,
}

impl PolicyStatus {
    /// `health` is what the leader last said, which may be of a policy since swapped.
    pub(crate) fn new(settings: &Settings, mut health: PolicyHealth) -> Self {
        let shadowed = health.shadow.take();
        let health = Some(health).filter(|it| it.of == Some(settings.active())).unwrap_or_default();
        let shadow = settings.shadow.clone().map(|wanted| {
            shadowed
                .filter(|it| it.digest == wanted.digest && it.settings == wanted.settings)
                .unwrap_or_else(|| Shadowing::new(wanted))
        });
        Self {
            active: settings.active(),
            state: match (health.set_aside, &health.failure) {
                (true, _) => PolicyState::SetAside,
                (false, Some(_)) => PolicyState::Failing,
                (false, None) => PolicyState::Healthy,
            },
            error: health.failure.as_ref().map(|failure| failure.cause.clone()),
            log: health.failure.map(|failure| failure.log).unwrap_or_default(),
            dropped: health.dropped,
            previous: settings.previous.clone(),
            shadow,
        }
    }

    pub(crate) fn idle(settings: &Settings) -> Self {
        Self { state: PolicyState::Idle, ..Self::new(settings, PolicyHealth::default()) }
    }
}

/// How many leases are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is named after a state")]
pub struct LeaseCounts {
    pub total: usize,
    pub held: usize,
    pub warming: usize,
    pub moving: usize,
    pub stalled: usize,
    pub failing: usize,
    pub unheld: usize,
    pub paused: usize,
    pub waiting: usize,
    pub finished: usize,
    pub unreadable: usize,
    /// Whatever their state.
    pub pinned: usize,
}

impl LeaseCounts {
    pub(crate) fn by_state(mut self) -> impl Iterator<Item = (LeaseState, usize)> {
        LeaseState::ALL.iter().map(move |&state| (state, *self.of(state)))
    }

    fn of(&mut self, state: LeaseState) -> &mut usize {
        match state {
            LeaseState::Held => &mut self.held,
            LeaseState::Warming => &mut self.warming,
            LeaseState::Moving => &mut self.moving,
            LeaseState::Stalled => &mut self.stalled,
            LeaseState::Failing => &mut self.failing,
            LeaseState::Unheld => &mut self.unheld,
            LeaseState::Paused => &mut self.paused,
            LeaseState::Waiting => &mut self.waiting,
            LeaseState::Finished => &mut self.finished,
            LeaseState::Unreadable => &mut self.unreadable,
        }
    }
}

impl<'a> FromIterator<&'a ListedLease> for LeaseCounts {
    fn from_iter<I: IntoIterator<Item = &'a ListedLease>>(leases: I) -> Self {
        let mut counts = Self::default();
        for lease in leases {
            counts.total += 1;
            counts.pinned += usize::from(lease.pin().is_some());
            *counts.of(lease.state) += 1;
        }
        counts
    }
}

states! {
    /// Whether a fleet needs its operator.
    Health {
        /// It does not.
        Good = "good",
        /// Most of the work runs, but something deserves a look.
        Warning = "warning",
        /// Some work has no holder, most of it is failing, or records are about to age out unread.
        Bad = "bad",
    }
}

states! {
    /// Whether a policy's calls succeed.
    PolicyState {
        /// No failure is known.
        Healthy = "healthy",
        /// Its latest call failed.
        Failing = "failing",
        /// It keeps failing, so the fallback plans the fleet.
        SetAside = "set-aside",
        /// No one runs it, because the fleet is on a KCL table and places its leases in another way.
        Idle = "idle",
    }
}
