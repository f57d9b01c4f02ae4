//! What must hold while some faults go on: every lease that some worker could run is run, and the
//! fleet is never called well while one that should progress does not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold::info::Health;
use leasehold::store::Kind;

use super::checker::Violation;
use super::recovery::{must_run, pin};
use super::scheduler::ProcessId;
use super::storm::LONGEST_DURATION;
use super::world::World;
use super::{BEAT, D};

/// A lease may be tried on several broken workers in turn, each after a backoff of up to three of
/// that worker's durations.
const WORKED_WITHIN: Duration = LONGEST_DURATION.saturating_mul(8);
/// A stuck worker goes on beating for one duration, and is seen to be silent a quarter later.
const NOTICED_WITHIN: Duration = LONGEST_DURATION.saturating_mul(2);
/// The longest backoff, and then the time to a checkpoint and its report.
const HEALED_WITHIN: Duration = LONGEST_DURATION.saturating_mul(8);

/// Returns how long it took for every lease to be worked.
pub fn recover(world: &mut World) -> Duration {
    world.start("rescuer");
    let took = await_work(world, WORKED_WITHIN);

    world.checker.facts().faults = Default::default();
    let stuck = std::mem::take(&mut world.checker.facts().stuck);
    stuck.into_iter().for_each(|process| world.thaw(process));
    let healed = world.now();
    await_work(world, HEALED_WITHIN);
    while world.status().leases.failing > 0 {
        if world.now() > healed + HEALED_WITHIN {
            world.fail(Violation {
                key: None,
                claim: "health: a healed lease is still failing".into(),
            });
        }
        world.run_for(D);
    }
    took
}

fn await_work(world: &World, bound: Duration) -> Duration {
    let calm = world.now();
    // Holdings that were doomed before the calm end, and the console catches up.
    world.run_for(NOTICED_WITHIN);
    let (mut awaited, mut idle_since) = (could_run(world), BTreeMap::new());
    loop {
        let is_worked = |key: &String| world.holder(key).is_some_and(|it| is_sound(world, it.0));
        let still_due = could_run(world);
        awaited.retain(|key| still_due.contains(key) && !is_worked(key));
        check_health(world, &mut idle_since);
        match awaited.first() {
            None if world.now() - calm > NOTICED_WITHIN + D => return world.now() - calm,
            Some(key) if world.now() - calm > bound => world.fail(Violation {
                key: Some(key.clone()),
                claim: "no dead ends: no sound worker has it".into(),
            }),
            _ => world.run_for(BEAT * 3),
        }
    }
}

fn is_sound(world: &World, process: ProcessId) -> bool {
    let facts = world.checker.facts();
    !facts.stuck.contains(&process) && !facts.faults.broken_workers.contains_key(&process)
}

/// Those that are not poisoned, or pinned to a name that an unsound worker bears.
fn could_run(world: &World) -> BTreeSet<String> {
    let (rows, mut keys) = (world.rows(Kind::Leases), must_run(world));
    let unsound = world.workers.iter().filter(|&(&process, _)| !is_sound(world, process));
    let names: BTreeSet<_> = unsound.map(|(_, worker)| worker.name.as_str()).collect();
    keys.retain(|key| {
        !world.checker.facts().faults.poisoned_keys.contains_key(key)
            && !pin(&rows[key]).is_some_and(|name| names.contains(name))
    });
    keys
}

fn check_health(world: &World, idle_since: &mut BTreeMap<String, Duration>) {
    let due = must_run(world);
    let stuck = world.checker.facts().stuck.clone();
    let is_idle = |key: &String| world.holder(key).is_none_or(|it| stuck.contains(&it.0));
    let since = |key: &String| idle_since.get(key).copied().unwrap_or(world.now());
    *idle_since =
        due.iter().filter(|key| is_idle(key)).map(|key| (key.clone(), since(key))).collect();
    let is_in_trouble = |key: &&String| {
        let faults = &world.checker.facts().faults;
        (faults.poisoned_keys.contains_key(*key) && faults.failures.get(*key) >= Some(&2))
            || idle_since.get(*key).is_some_and(|&since| world.now() > since + NOTICED_WITHIN)
    };
    let troubled = due.iter().find(is_in_trouble).cloned();
    if troubled.is_some() {
        world.journal.count("health was checked on a lease in trouble");
        if world.status().health == Health::Good {
            world.fail(Violation {
                key: troubled,
                claim: "health: the fleet is called well".into(),
            });
        }
    }
}
