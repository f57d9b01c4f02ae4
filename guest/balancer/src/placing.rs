//! Finding a worker for each lease that has none, or that cannot stay where it is.

use std::collections::BTreeSet;

use crate::plan::{Plan, Ranked};
use crate::roll::NEW_WORKER_SHARES;

/// How many of the lowest workers are compared for each lease.
pub const CANDIDATES: usize = 8;
/// How many are looked at for one that has few of the lease's group.
const SPREAD_CANDIDATES: usize = 32;

/// The workers that a lease is offered to. It goes through these in order.
#[derive(Clone, Copy, PartialEq)]
enum Tier {
    NewAndPreferred,
    New,
    Preferred,
    Any,
}

/// Leases with the fewest workers to go to come first. Among them the heaviest do, which leaves the
/// light ones to fill the gaps. During a roll, `is_new` says which workers run the new version.
pub fn place_unheld(plan: &mut Plan, is_new: Option<&[bool]>) {
    let mut by_class = vec![Vec::new(); plan.rules.classes.len()];
    for lease in std::mem::take(&mut plan.unheld) {
        by_class[plan.rules.kind(lease.index).class as usize].push(lease);
    }

    let tiers: &[Tier] = match is_new {
        Some(_) => &[Tier::NewAndPreferred, Tier::New, Tier::Preferred, Tier::Any],
        None => &[Tier::Preferred, Tier::Any],
    };
    for class in plan.class_order() {
        let mut leases = std::mem::take(&mut by_class[class]);
        for &tier in tiers {
            leases = place_in_tier(plan, leases, tier, is_new.unwrap_or_default());
        }
        plan.demands[class] -= leases.iter().map(|lease| lease.value()).sum::<f64>();
    }
}

/// The leases are of one class. Returns those that are left.
fn place_in_tier(plan: &mut Plan, leases: Vec<Ranked>, tier: Tier, is_new: &[bool]) -> Vec<Ranked> {
    let only_new = matches!(tier, Tier::NewAndPreferred | Tier::New);
    let only_preferred = matches!(tier, Tier::NewAndPreferred | Tier::Preferred);
    let (mut batches, mut left) = (Vec::<Vec<Ranked>>::new(), Vec::new());
    for lease in leases {
        let batch = if only_preferred { plan.rules.kind(lease.index).preferred } else { Some(0) };
        let Some(batch) = batch.map(|it| it as usize) else {
            left.push(lease);
            continue;
        };
        batches.resize(batches.len().max(batch + 1), Vec::new());
        batches[batch].push(lease);
    }
    for mut leases in batches.into_iter().filter(|batch| !batch.is_empty()) {
        let mut kind = plan.rules.kind(leases[0].index);
        kind.preferred.take_if(|_| !only_preferred);
        let workers = plan.rules.classes[kind.class as usize].workers.iter().copied();
        let suits = |&it: &usize| plan.rules.prefers(kind, it) && (!only_new || is_new[it]);
        let mut open = plan.by_level(workers.filter(suits));
        leases.sort_unstable();
        for lease in leases.into_iter().rev() {
            let fits = |&to: &usize| {
                let (worker, weight) = (&plan.workers[to], lease.value());
                match tier {
                    Tier::NewAndPreferred | Tier::New => worker.fullness() < NEW_WORKER_SHARES,
                    Tier::Preferred => worker.load + weight <= plan.preference_limit(to),
                    Tier::Any => true,
                }
            };
            match best_home(plan, open.iter().map(|it| it.index), lease).filter(fits) {
                Some(to) => place(plan, &mut open, lease, to),
                None => left.push(lease),
            }
        }
    }
    left
}

fn place(plan: &mut Plan, open: &mut BTreeSet<Ranked>, lease: Ranked, to: usize) {
    open.remove(&plan.rank(to));
    plan.place(lease, to, "needs a holder");
    if plan.workers[to].room > 0 {
        open.insert(plan.rank(to));
    }
}

/// Sheds the lightest leases: a full worker can pass weight on later, but can get none back.
pub fn enforce_caps(plan: &mut Plan) {
    for from in 0..plan.workers.len() {
        if plan.workers[from].room >= 0 {
            continue;
        }
        for lease in plan.workers[from].spare.clone() {
            let kind = plan.rules.kind(lease.index);
            let eligible = plan.receivers().filter(|&to| plan.rules.may_run(kind, to));
            if plan.workers[from].room >= 0 || plan.budget == 0 {
                break;
            } else if let Some(to) = best_home(plan, eligible, lease) {
                plan.transfer(lease, from, to, "holder is over its cap");
            }
        }
    }
}

/// Of the workers that stay within the tolerance, the one with the fewest of the lease's group.
/// Otherwise, and among equals, the one that ends lowest. `workers` come lowest first.
fn best_home(plan: &Plan, workers: impl Iterator<Item = usize>, lease: Ranked) -> Option<usize> {
    let is_spread = plan.rules.group(lease.index).is_some();
    let few_enough = plan.rules.mean_members(lease.index);
    let mut best: Option<(u32, Ranked)> = None;
    for (seen, to) in workers.take(SPREAD_CANDIDATES).enumerate() {
        let load = plan.workers[to].load + lease.value();
        let level = Ranked::new(load / plan.workers[to].speed, to);
        match best.filter(|&(members, _)| members <= few_enough) {
            Some(_) if seen >= CANDIDATES => break,
            Some((_, lowest)) if lowest < level => continue,
            _ => {}
        }
        let members = match is_spread {
            true if load > plan.preference_limit(to) => u32::MAX,
            true => plan.rules.members_at(lease.index, to),
            false => 0,
        };
        best = Some(best.map_or((members, level), |best| best.min((members, level))));
    }
    best.map(|(_, worker)| worker.index)
}
