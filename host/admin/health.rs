//! A fleet's health, and the concerns that need an operator's attention.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::wording::counted;
use super::{
    Concern, Health, LeaseCounts, LeaseState, ListedLease, RawSnapshot, WorkerInfo, WorkerState,
};

/// How many keys or workers a concern names.
pub(super) const MAX_EXAMPLES: usize = 5;
const MAX_REASONS: usize = 4;
/// After this many of its lease durations without a round, a leader is late.
const LATE_ROUND: u64 = 2;

/// The most severe first.
pub(super) fn concerns(raw: &RawSnapshot, counts: LeaseCounts) -> Vec<Concern> {
    let mut concerns = Vec::from_iter(raw.write_blocker.clone().map(|cause| Concern {
        cause: Some(cause),
        ..Concern::new(Health::Bad, "The store is locked".into())
    }));
    concerns.extend(leader_concern(raw));
    concerns.extend(lease_concerns(&raw.leases, counts));
    concerns.extend(worker_concerns(&raw.workers));
    concerns.extend(super::backlog::concerns(raw));
    concerns.extend(raw.policy.error.iter().map(|error| {
        let (name, state) = (&raw.policy.active.name, raw.policy.state);
        let summary = format!("The policy {name} is {state}").replace("set-aside", "set aside");
        Concern { cause: Some(error.clone()), ..Concern::new(Health::Warning, summary) }
    }));
    concerns.extend(raw.warnings.iter().map(|it| Concern::new(Health::Warning, it.clone())));
    concerns.sort_by_key(|concern| Reverse(concern.health));
    concerns
}

pub(super) fn verdict(concerns: &[Concern], leases: LeaseCounts) -> (Health, String) {
    match concerns.first() {
        // The concerns split these by cause.
        Some(first) if first.state == Some(LeaseState::Unheld) => {
            (first.health, without_a_holder(leases.unheld))
        }
        Some(first) if first.state == Some(LeaseState::Failing) => {
            (first.health, failing(leases.failing))
        }
        Some(first) => (first.health, first.summary.clone()),
        None if leases.total == 0 => (Health::Good, "There are no leases yet".into()),
        None => (Health::Good, "Every lease that can run has a holder".into()),
    }
}

impl Concern {
    pub(super) fn new(health: Health, summary: String) -> Self {
        Self { health, summary, cause: None, state: None, keys: Vec::new(), workers: Vec::new() }
    }
}

fn leader_concern(raw: &RawSnapshot) -> Option<Concern> {
    let runnable = |lease: &ListedLease| lease.state == LeaseState::Unheld;
    if raw.workers.iter().all(|worker| worker.state == WorkerState::Dead) && !raw.has_only_pools {
        let health = if raw.leases.iter().any(runnable) { Health::Bad } else { Health::Warning };
        return Some(Concern::new(health, "No worker is running".into()));
    }
    let leader = raw.workers.iter().find(|worker| worker.leader)?;
    let age_ms = leader.beat_at_ms?.saturating_sub(raw.last_round_at_ms?);
    (age_ms / LATE_ROUND > leader.lease_duration_ms?).then(|| Concern {
        workers: vec![leader.name.clone()],
        ..Concern::new(Health::Warning, "The leader's rounds are late".into())
    })
}

fn lease_concerns(leases: &[ListedLease], counts: LeaseCounts) -> Vec<Concern> {
    use LeaseState::{Failing, Stalled, Unheld, Unreadable};
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for lease in leases {
        if matches!(lease.state, Unheld | Stalled | Failing | Unreadable) {
            groups.entry((lease.state, lease.why())).or_default().push(lease);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((state, _), leases)| (*state, Reverse(leases.len())));

    let mut concerns = Vec::new();
    for same_state in groups.chunk_by(|one, other| one.0.0 == other.0.0) {
        let (named, rest) = same_state.split_at(same_state.len().min(MAX_REASONS));
        concerns.extend(named.iter().map(|((_, cause), leases)| group_concern(leases, *cause)));
        let rest: Vec<_> = rest.iter().flat_map(|(_, leases)| leases).copied().collect();
        concerns.extend((!rest.is_empty()).then(|| group_concern(&rest, Some("other reasons"))));
    }
    // A few failing leases are a warning, so that an outage still stands out beside them.
    if counts.failing > counts.held + counts.warming + counts.moving + counts.stalled {
        for concern in concerns.iter_mut().filter(|it| it.state == Some(Failing)) {
            concern.health = Health::Bad;
        }
    }
    concerns
}

fn group_concern(leases: &[&ListedLease], cause: Option<&str>) -> Concern {
    let (count, state) = (leases.len(), leases[0].state);
    let (health, summary) = match state {
        LeaseState::Unheld => (Health::Bad, without_a_holder(count)),
        LeaseState::Stalled => {
            (Health::Warning, counted(count, "lease is", "leases are") + " stalled")
        }
        LeaseState::Failing => (Health::Warning, failing(count)),
        _ => (Health::Bad, counted(count, "lease", "leases") + " cannot be read"),
    };
    Concern {
        cause: cause.map(str::to_owned),
        state: Some(state),
        keys: leases.iter().take(MAX_EXAMPLES).map(|lease| lease.key.clone()).collect(),
        ..Concern::new(health, summary)
    }
}

fn worker_concerns(workers: &[WorkerInfo]) -> impl Iterator<Item = Concern> {
    let concern = |applies: fn(&WorkerInfo) -> bool, summary: fn(usize) -> String, cause: &str| {
        let mut names: Vec<_> =
            workers.iter().filter(|it| applies(it)).map(|it| &it.name).collect();
        let count = names.len();
        names.dedup();
        (count > 0).then(|| Concern {
            cause: Some(cause.to_owned()),
            workers: names.into_iter().take(MAX_EXAMPLES).cloned().collect(),
            ..Concern::new(Health::Warning, summary(count))
        })
    };
    let silent = concern(
        |worker| worker.state == WorkerState::Silent,
        |count| counted(count, "worker has", "workers have") + " gone silent",
        "the leases of a worker that does not beat again move when they run out",
    );
    let duplicate_names = concern(
        |worker| worker.shares_name,
        |count| format!("{count} live workers share a name"),
        "pins and drains cannot tell them apart",
    );
    let set_aside = concern(
        |worker| worker.state == WorkerState::SetAside,
        |count| counted(count, "worker is", "workers are") + " set aside",
        "a worker that fails leases which others can run gets no more until it passes a probe or restarts",
    );
    silent.into_iter().chain(set_aside).chain(duplicate_names)
}

fn failing(count: usize) -> String {
    counted(count, "lease is", "leases are") + " failing"
}

fn without_a_holder(count: usize) -> String {
    counted(count, "lease has", "leases have") + " no holder"
}
