use leasehold_policy::{Decision, Snapshot};
use serde::{Deserialize, Serialize};

leasehold_policy::policy!(plan);

/// What an operator can set, as in `--settings '{"slack": 2}'`.
#[derive(Default, Serialize, Deserialize)]
struct Settings {
    /// How many more leases than another a worker may have, beyond the one that cannot be helped.
    slack: u16,
}

impl leasehold_policy::Settings for Settings {}

fn plan(fleet: &Snapshot, settings: &Settings) -> Decision {
    let mut decision = Decision::default();
    let mut counts = fleet.counts();
    let mut budget = fleet.budget;
    let widest_gap = 1 + usize::from(settings.slack);

    for (index, lease) in fleet.leases.iter().enumerate() {
        let has_room = |&worker: &usize| counts[worker] < fleet.workers[worker].max_leases as usize;
        let may_run = |&worker: &usize| fleet.may_run(lease, &fleet.workers[worker]);
        let candidates = (0..counts.len()).filter(has_room).filter(may_run);
        let Some(to) = candidates.min_by_key(|&worker| counts[worker]) else {
            continue;
        };
        match fleet.holder(lease) {
            None => decision.assign(index, to, "needs a holder"),
            Some(from) if lease.movable && budget > 0 && counts[from] > counts[to] + widest_gap => {
                decision.assign(index, to, "evens out counts");
                counts[from] -= 1;
                budget -= 1;
            }
            Some(_) => continue,
        }
        counts[to] += 1;
    }
    decision
}

#[cfg(test)]
mod tests {
    use leasehold_policy::Fleet;

    use super::*;

    #[test]
    fn a_new_worker_gets_its_share() {
        let mut fleet = Fleet::with_workers(2);
        fleet.add_leases(12, None);
        fleet.step(plan, &Settings::default());
        assert_eq!(fleet.counts(), [6, 6]);

        fleet.add_worker();
        fleet.step(plan, &Settings::default());
        assert_eq!(fleet.counts(), [4, 4, 4]);
    }
}
