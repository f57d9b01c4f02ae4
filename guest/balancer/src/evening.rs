//! Moving leases from the workers that are furthest above their shares.

use crate::Objective;
use crate::labels::Kind;
use crate::placing::CANDIDATES;
use crate::plan::{EPSILON, Plan, Ranked, ordered};
use crate::roll::NEW_WORKER_SHARES;
use crate::trade::{Pair, Trade};

/// Below this part of its share a worker is given leases at once, whatever its band.
const STARVING: f64 = 0.25;
/// A worker that is merely low harms no one, so it may be this many times its band below its share.
const LOW_BANDS: f64 = 3.0;
/// A worker that is this many thresholds above its share may give leases that have just moved.
const URGENT: f64 = 3.0;

/// The fullness between which a worker needs no move.
#[derive(Clone, Copy)]
struct Goal {
    lowest: f64,
    highest: f64,
}

pub fn even_out(plan: &mut Plan, objective: &Objective) {
    let threshold = objective.threshold;
    // To a policy all workers are young at first, but none is younger than the rest.
    let ages = || plan.fleet.workers.iter().map(|worker| worker.age_ms);
    let established_ms = ages().max().unwrap_or(0).min(objective.rest_ms);

    let (mut goals, mut any_urgent) = (Vec::new(), false);
    for ((worker, &band), age_ms) in plan.workers.iter().zip(&objective.bands).zip(ages()) {
        let (fullness, aim) = (worker.fullness(), threshold.min(band));
        let is_new = age_ms < established_ms && fullness < 1.0 - threshold;
        let is_urgent = (is_new || fullness < STARVING) && worker.share > EPSILON;
        let is_low = is_urgent || fullness < 1.0 - LOW_BANDS * band;
        goals.push(Goal {
            lowest: if is_low { 1.0 - aim / 2.0 } else { 0.0 },
            highest: 1.0 + if fullness > 1.0 + band { aim } else { band },
        });
        any_urgent |= is_urgent || fullness > 1.0 + (URGENT * threshold).max(band);
    }
    if !any_urgent {
        let_moved_leases_rest(plan, objective.rest_ms);
    }
    trade_until_met(plan, &goals, &objective.reason);
}

/// A lease that moves now may have to move again, so only the worst overload is relieved.
pub fn relieve_during_roll(plan: &mut Plan, objective: &Objective) {
    let goal = |&band: &f64| Goal { lowest: 0.0, highest: NEW_WORKER_SHARES * (1.0 + band) };
    let_moved_leases_rest(plan, objective.rest_ms);
    trade_until_met(plan, &Vec::from_iter(objective.bands.iter().map(goal)), &objective.reason);
}

fn let_moved_leases_rest(plan: &mut Plan, rest_ms: u64) {
    for worker in &mut plan.workers {
        worker.spare.retain(|lease| plan.fleet.leases[lease.index].held_ms >= rest_ms);
    }
}

fn trade_until_met(plan: &mut Plan, goals: &[Goal], reason: &str) {
    let mut kinds = vec![None; goals.len()];
    let rank = |plan: &Plan, worker: usize| Ranked::new(plan.workers[worker].fullness(), worker);
    let mut givers = ordered((0..goals.len()).map(|worker| rank(plan, worker)));
    let is_low =
        |plan: &Plan, worker: usize| plan.workers[worker].fullness() < goals[worker].lowest;
    let mut low = Vec::from_iter((0..goals.len()).filter(|&worker| is_low(plan, worker)));
    while plan.budget > 0
        && let Some(giver) = givers.pop_last()
        && giver.value() > 1.0 + EPSILON
    {
        let from = giver.index;
        let must_give = giver.value() > goals[from].highest + EPSILON;
        if !must_give && low.is_empty() {
            continue;
        }
        let kinds = kinds[from].get_or_insert_with(|| kinds_of(plan, from));
        let receives = |to| must_give || is_low(plan, to);
        let Some((to, trade)) = best_trade(plan, from, kinds, goals[from], receives) else {
            continue;
        };
        givers.remove(&rank(plan, to));
        plan.transfer(trade.give, from, to, reason);
        for lease in trade.take_back {
            plan.transfer(lease, to, from, "makes room for a heavier lease");
        }
        givers.extend([rank(plan, from), rank(plan, to)]);
        low.retain(|&worker| worker != to || is_low(plan, worker));
    }
}

fn kinds_of(plan: &Plan, worker: usize) -> Vec<Kind> {
    let mut kinds = Vec::new();
    for kind in plan.workers[worker].spare.iter().map(|lease| plan.rules.kind(lease.index)) {
        kinds.extend((!kinds.contains(&kind)).then_some(kind));
    }
    kinds
}

/// A trade that keeps to the preferences, or any single move if the giver is past the tolerance.
fn best_trade(
    plan: &Plan,
    from: usize,
    kinds: &[Kind],
    goal: Goal,
    receives: impl Fn(usize) -> bool,
) -> Option<(usize, Trade)> {
    let (giver, rules) = (&plan.workers[from], &plan.rules);
    let search = |keeps_preferences: bool, enough: f64| {
        let suits = |kind: Kind, to| {
            let is_worse = rules.prefers(kind, from) && !rules.prefers(kind, to);
            rules.may_run(kind, to) && !(keeps_preferences && is_worse)
        };
        let may_move = |lease: Ranked, from, to| {
            rules.gain(lease.index, from, to).is_some_and(|gain| gain >= 0 || !keeps_preferences)
        };
        // Past its tolerance the receiver would give up a preference, which would then be restored.
        let room = |to: usize| match keeps_preferences && plan.settings.has_preferences() {
            true => plan.preference_limit(to) - plan.workers[to].load,
            false => f64::INFINITY,
        };
        let pairs = || {
            let lower = plan.receivers().take_while(|&to| plan.workers[to].level() < giver.level());
            let useful = lower.filter(|&to| receives(to) && kinds.iter().any(|&it| suits(it, to)));
            useful
                .take(CANDIDATES)
                .map(|to| Pair::new(plan, from, to, &may_move).with_at_most(room(to)))
        };
        let single = pairs().find_map(|pair| Some((pair.to, pair.single(enough)?)));
        let exchange = || pairs().find_map(|pair| Some((pair.to, pair.exchange()?)));
        single.or_else(|| keeps_preferences.then(exchange)?)
    };
    let target = if giver.fullness() > goal.highest { goal.highest } else { 1.0 };
    search(true, giver.load - giver.share * target).or_else(|| {
        let is_forced = plan.settings.has_preferences() && plan.is_past_tolerance(from);
        is_forced.then(|| search(false, giver.load - plan.preference_limit(from)))?
    })
}
