//! What must follow once the faults have stopped: every lease is worked, and then nothing moves.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold::store::{Kind, Row};
use serde_json::Value;

use super::checker::Violation;
use super::network::LATEST_LANDING;
use super::requirements::may_run;
use super::world::World;
use super::{BEAT, D};

/// From the last fault until each runnable lease has been worked, under whatever policy is active.
/// The waits can add up: 3 D to replace a leader, 2 D of handoff timeout, and 3 D of backoff.
const WORKED_WITHIN: Duration = D.saturating_mul(8);
/// From then until the fleet is at rest, under the default policy.
const AT_REST_WITHIN: Duration = D.saturating_mul(15);
const COLLECTED_WITHIN: Duration = D.saturating_mul(12);
/// Longer than the interval at which a policy is asked even though nothing has changed.
const REST: Duration = D.saturating_mul(4);

/// Returns how long it took for every lease to be worked.
pub fn recover(world: &mut World) -> Duration {
    // One worker must live that takes whatever it is given.
    world.start("rescuer");
    let took = await_work(world);
    // The storm's stragglers must not pass for writes at rest.
    world.run_for(LATEST_LANDING.saturating_sub(took));
    world.operate(async |admin| admin.activate_policy("count-based", None).await).unwrap();
    await_rest(world);
    if world.scheduler.rng().u8(..3) == 0 {
        add_again_once_collected(world);
    }
    took
}

/// A storm seldom leaves one leader in place for long enough to collect a tombstone.
fn add_again_once_collected(world: &World) {
    let tombstones = || {
        let rows = world.rows(Kind::Leases).into_iter();
        rows.filter(|(_, row)| is_set(row, "deleted")).map(|(key, _)| key).collect::<Vec<_>>()
    };
    let (removed, give_up) = (tombstones(), world.now() + COLLECTED_WITHIN);
    while let Some(key) = tombstones().pop() {
        if world.now() > give_up {
            world.fail(Violation {
                key: Some(key),
                claim: "its tombstone is never collected".into(),
            });
        }
        world.run_for(D);
    }
    if !removed.is_empty() {
        world.operate(async |admin| admin.add_keys(removed).await).unwrap();
        await_work(world);
    }
}

fn await_work(world: &World) -> Duration {
    let calm = world.now();
    // A holding that was doomed before the calm proves nothing, and none of those outlasts this.
    world.run_for(D);
    let mut awaited = must_run(world);
    loop {
        let still_due = must_run(world);
        awaited.retain(|key| still_due.contains(key) && world.holder(key).is_none());
        let Some(key) = awaited.first().cloned() else { return world.now() - calm };
        if world.now() - calm > WORKED_WITHIN {
            world.fail(Violation {
                key: Some(key),
                claim: "no dead ends: no one works on it".into(),
            });
        }
        world.run_for(BEAT / 2);
    }
}

fn await_rest(world: &World) {
    let (started, writes) = (world.now(), || world.checker.facts().writes);
    loop {
        let before = writes();
        if world.run_while(REST, |_| writes().unrest == before.unrest) {
            let (after, workers) =
                (writes(), world.workers.values().filter(|it| it.is_staying()).count() as u64);
            // At most 20 beats a worker in each D, since some have half the duration.
            let (beats, others) = (
                after.beats - before.beats,
                after.reports - before.reports + after.refused - before.refused,
            );
            if beats > workers * 82 || others > workers * 10 {
                let claim = format!(
                    "idle writes: {workers} workers wrote {beats} beats and {others} others"
                );
                world.fail(Violation { key: None, claim });
            }
            if misplaced(world).is_none() {
                return;
            }
        }
        if world.now() - started > AT_REST_WITHIN {
            world.fail(
                misplaced(world)
                    .unwrap_or(Violation { key: None, claim: "it never comes to rest".into() }),
            );
        }
    }
}

fn misplaced(world: &World) -> Option<Violation> {
    let (rows, due) = (world.rows(Kind::Leases), must_run(world));
    rows.iter().find_map(|(key, row)| {
        let name = world.holder(key).map(|(process, _)| world.workers[&process].name.as_str());
        let claim = match (name, pin(row)) {
            (None, _) if due.contains(key) => "no dead ends: at rest, it has no holder",
            (Some(_), _) if !is_open(row) => "at rest, it runs although it should not",
            (Some(name), Some(pin)) if name != pin => "at rest, it is not where it is pinned",
            (Some(name), _) if !may_run(world, name, row) => "at rest, its holder lacks a label",
            _ => return None,
        };
        Some(Violation { key: Some(key.clone()), claim: claim.into() })
    })
}

/// By the store's rows: those that are open, whose parents are done, and whose pin and required
/// labels can be honoured.
pub fn must_run(world: &World) -> BTreeSet<String> {
    let rows = world.rows(Kind::Leases);
    let is_done = |parent: &Value| {
        rows.get(parent.as_str().unwrap())
            .is_none_or(|row| is_set(row, "finished") || is_set(row, "deleted"))
    };
    let runnable = || {
        rows.iter().filter(|(_, row)| {
            is_open(row) && row.0["parents"].as_array().unwrap().iter().all(is_done)
        })
    };
    let has_room = |name: &str| {
        let caps = &world.checker.facts().caps;
        let named = world.workers.iter().filter(|(_, it)| it.name == name && it.is_staying());
        let room: usize =
            named.map(|(process, _)| caps.get(process).copied().unwrap_or(rows.len())).sum();
        runnable().filter(|(_, row)| pin(row) == Some(name)).count() <= room
    };
    let has_labels = |row: &Row| match pin(row) {
        Some(name) => may_run(world, name, row),
        None => ["rescuer-eu", "rescuer-us"].iter().any(|name| may_run(world, name, row)),
    };
    runnable()
        .filter(|(_, row)| pin(row).is_none_or(has_room) && has_labels(row))
        .map(|(key, _)| key.clone())
        .collect()
}

fn is_set(row: &Row, flag: &str) -> bool {
    row.0.get(flag) == Some(&Value::Bool(true))
}

fn is_open(row: &Row) -> bool {
    !["paused", "finished", "deleted"].iter().any(|flag| is_set(row, flag))
}

pub fn pin(row: &Row) -> Option<&str> {
    row.0.get("pin")?.as_str()
}
