//! Moving held leases to where their preferences are better met, within the tolerance.

use crate::placing::CANDIDATES;
use crate::plan::{Plan, Ranked};

/// How many workers and leases one call looks at. The next call starts at another worker.
const EFFORT: usize = 500_000;

pub fn honour_preferences(plan: &mut Plan) {
    let workers = plan.workers.len();
    if !plan.settings.has_preferences() || workers == 0 {
        return;
    }
    let fewest = plan.rules.fewest_members();
    let first = (plan.fleet.seed % workers as u64) as usize;
    let mut effort = 0;
    for from in (first..workers).chain(0..first) {
        for lease in plan.workers[from].spare.clone() {
            if plan.budget == 0 || effort > EFFORT {
                return;
            }
            let (rules, index) = (&plan.rules, lease.index);
            let is_crowded = |group| rules.members_at(index, from) > fewest[group as usize] + 1;
            if !rules.prefers(rules.kind(index), from) || rules.group(index).is_some_and(is_crowded)
            {
                effort += improve(plan, lease, from);
            }
        }
    }
}

/// Moves or swaps the lease, if that does better. Returns the effort that it took.
fn improve(plan: &mut Plan, lease: Ranked, from: usize) -> usize {
    let mut effort = 0;
    let gains = plan.receivers().inspect(|_| effort += 1).filter_map(|to| {
        Some((plan.rules.gain(lease.index, from, to).filter(|&gain| gain > 0)?, to))
    });
    let better = Vec::from_iter(gains.take(CANDIDATES));

    let with_room = better.iter().filter(|&&(_, to)| can_gain(plan, to, lease.value()));
    if let Some(&(_, to)) = with_room.min_by_key(|&&(gain, _)| -gain) {
        plan.transfer(lease, from, to, reason(plan, lease, from, to));
        return effort;
    }
    if plan.budget < 2 || plan.workers[from].room < 0 {
        return effort;
    }
    for (gain, to) in better {
        effort += plan.workers[to].spare.len();
        if let Some(other) = best_swap(plan, lease, gain, from, to) {
            plan.transfer(lease, from, to, reason(plan, lease, from, to));
            plan.transfer(other, to, from, reason(plan, other, to, from));
            break;
        }
    }
    effort
}

/// The lease of `to` that loses least by going the other way, if the two gain in all.
fn best_swap(plan: &Plan, lease: Ranked, gain: i64, from: usize, to: usize) -> Option<Ranked> {
    let group = plan.rules.group(lease.index);
    let swaps = plan.workers[to].spare.iter().filter_map(|&other| {
        let net = lease.value() - other.value();
        let fits = can_gain(plan, to, net) && can_gain(plan, from, -net);
        let mut total = gain + fits.then(|| plan.rules.gain(other.index, to, from))??;
        // Two of one group only change places, which each of their gains has counted as -1.
        if group.is_some() && plan.rules.group(other.index) == group {
            total += 2 * i64::from(plan.rules.are_apart(from, to));
        }
        (total > 0).then_some((total, other))
    });
    swaps.max().map(|(_, other)| other)
}

fn can_gain(plan: &Plan, worker: usize, weight: f64) -> bool {
    weight <= 0.0 || plan.workers[worker].load + weight <= plan.preference_limit(worker)
}

fn reason(plan: &Plan, lease: Ranked, from: usize, to: usize) -> &'static str {
    let prefers = |worker| plan.rules.prefers(plan.rules.kind(lease.index), worker);
    match plan.rules.gain(lease.index, from, to) {
        _ if prefers(to) && !prefers(from) => "prefers that worker's label",
        Some(1..) => "spreads its group",
        _ => "makes room for another lease",
    }
}
