//! Keeps each lease on a worker with the same `zone` label, and evens out counts within a zone.
//!
//! A lease whose zone has no room is left alone. If it has no holder, the host finds it one.

use leasehold_policy::{Decision, NoSettings, Snapshot};

leasehold_policy::policy!(plan);

pub fn plan(fleet: &Snapshot, _: &NoSettings) -> Decision {
    let mut decision = Decision::default();
    let mut counts = fleet.counts();
    let mut budget = fleet.budget;

    // Placing is free, so it comes first: it may even things out with no moves.
    let held = (0..fleet.leases.len()).filter(|&index| fleet.leases[index].holder.is_some());
    for index in fleet.unheld().chain(held) {
        let lease = &fleet.leases[index];
        let zone = fleet.lease_label(lease, "zone");
        let in_zone = |worker: usize| fleet.workers[worker].label("zone") == zone;
        let has_room = |worker: usize| counts[worker] < fleet.workers[worker].max_leases as usize;
        let may_run = |worker: usize| fleet.may_run(lease, &fleet.workers[worker]);
        let candidates = (0..counts.len()).filter(|&it| in_zone(it) && has_room(it) && may_run(it));
        let Some(to) = candidates.min_by_key(|&worker| counts[worker]) else {
            continue;
        };

        let holder = fleet.holder(lease);
        let reason = match holder {
            None => "needs a holder",
            Some(_) if !lease.movable || budget == 0 => continue,
            Some(from) if !in_zone(from) => "returns to its zone",
            Some(from) if counts[from] > counts[to] + 1 => "evens out its zone",
            Some(_) => continue,
        };
        decision.assign(index, to, reason);
        counts[to] += 1;
        if let Some(from) = holder {
            counts[from] -= 1;
            budget -= 1;
        }
    }
    decision
}

#[cfg(test)]
mod tests {
    use leasehold_policy::Fleet;

    use super::*;

    fn fleet_in(zones: &[&str]) -> Fleet {
        let mut fleet = Fleet::with_workers(0);
        for zone in zones {
            fleet.add_worker().set_label("zone", zone);
        }
        fleet
    }

    #[test]
    fn leases_spread_over_their_own_zone_and_stay() {
        let mut fleet = fleet_in(&["east", "east", "west"]);
        fleet.add_labelled_leases(6, Some(2), &[("zone", "east")]);
        fleet.add_labelled_leases(5, None, &[("zone", "west")]);

        fleet.step(plan, &NoSettings {});

        assert_eq!(fleet.counts(), [3, 3, 5]);
        assert!(fleet.leases[6..].iter().all(|lease| lease.holder == Some(2)));
        assert_eq!(fleet.step(plan, &NoSettings {}).moves, []);
    }

    #[test]
    fn a_lease_whose_zone_has_no_worker_is_left_to_the_host() {
        let mut fleet = fleet_in(&["east"]);
        fleet.add_labelled_leases(1, None, &[("zone", "north")]);
        assert_eq!(fleet.step(plan, &NoSettings {}).moves, []);
    }
}
