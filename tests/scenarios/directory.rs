//! A directory follows the holders by reading alone, and at rest reads one row a beat.

use leasehold::directory::{Route, shard_of};
use leasehold::store::Kind;
use leasehold::{Directory, Key};

use super::{Notes, world_with};
use crate::simulation::hints::HintFaults;
use crate::simulation::network::{Fate, Outage, Verb, Weather};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::services::{Preparing, Service};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

/// Its store bills reads, so no directory reads all leases just because time has passed.
fn serving<const N: usize>(keys: usize) -> (World, [ProcessId; N], ProcessId, Directory) {
    let mut world = world_with(keys);
    world.bill_reads();
    world.service = Some(Service::new(&world, || Preparing::Takes(BEAT)));
    let workers = std::array::from_fn(|n| world.start(&format!("worker-{n}")));
    world.settle(keys);
    let (caller, directory) = world.open_directory();
    let workers = world.leader_first(workers);
    (world, workers, caller, directory)
}

fn is_right(world: &World, directory: &Directory) -> bool {
    world.rows(Kind::Leases).keys().all(|key| world.agrees_with(key, &directory.lookup(key)))
}

#[test]
fn at_rest_it_reads_one_row_a_beat_whatever_the_fleets_size() {
    for keys in [2, 300] {
        let (world, [_, _], caller, directory) = serving(keys);
        let calls = Notes::new();
        let notes = calls.clone();
        world.on_call(move |call| {
            (call.by == caller).then(|| notes.add((call.verb, call.keys.clone())));
            None
        });

        world.run_for(D * 4 + BEAT / 2);

        assert_eq!(calls.all(), vec![(Verb::Get, vec!["routes".to_owned()]); 40]);
        assert!(is_right(&world, &directory));
    }
}

#[test]
fn it_follows_moves_and_operators_changes_and_reads_only_those_leases() {
    let (world, [_, other], caller, directory) = serving(6);
    world.on_call(move |call| (call.by == caller && call.verb == Verb::List).then(Fate::denied));
    let (mut changes, keys) = (directory.changes(), world.keys_of(other));
    assert_eq!(std::iter::from_fn(|| changes.try_next()).count(), 6);

    world.leave(other);
    world.await_takeover(other, &keys, D);
    world.run_until("it is right", BEAT * 3, |world| is_right(world, &directory));
    let changed = Vec::from_iter(std::iter::from_fn(|| Some(changes.try_next()?.0.to_string())));
    assert_eq!(changed, keys);

    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    world.operate(async |admin| admin.remove_keys(["key-1"]).await).unwrap();
    world.run_until("it knows", BEAT * 3, |_| {
        [directory.lookup("key-0"), directory.lookup("key-1")] == [Route::Paused, Route::Unknown]
    });
}

#[test]
fn a_worker_that_leaves_stays_until_directories_no_longer_name_it() {
    let (world, [last], _, directory) = serving(2);

    world.leave(last);

    world.run_until("it has left", D, |it| it.workers[&last].coordinator.lock().unwrap().is_none());
    assert_eq!(directory.lookup("key-0"), Route::Unheld);
}

#[test]
fn a_caller_that_waits_learns_of_a_new_holder_well_within_a_beat() {
    let (world, [_, other], caller, directory) = serving(2);
    let key = Key::new(world.keys_of(other).remove(0)).unwrap();
    world.leave(other);
    world.run_until("the giver stops", D, |world| world.holder(&key).is_none());

    let (asking, asked) = (directory.clone(), key.clone());
    let waiting = world.call(caller, async move {
        asking.wait_for_change(&asked, &asking.lookup(&asked)).await;
        asking.wait_for_holder(&asked).await
    });

    let holder = world.answer(&waiting, "it finds the holder", BEAT / 3);
    world.run_for(BEAT / 10);
    assert!(world.agrees_with(&key, &Route::Held(holder)));
}

#[test]
fn it_keeps_its_map_while_the_store_is_away_and_catches_up_on_more_than_the_log_lists() {
    let (world, [_, other], caller, directory) = serving(4);
    let keys = world.keys_of(other);
    let before = directory.lookup(&keys[0]);
    world.set_weather(caller, Weather { outage: Some(Outage::Errors), ..Weather::default() });

    world.leave(other);
    world.await_takeover(other, &keys, D);
    for number in 0..20 {
        world.operate(async move |admin| admin.add_keys([format!("new-{number}")]).await).unwrap();
        world.run_for(BEAT);
    }
    world.settle(24);
    assert!(directory.lookup(&keys[0]) == before && directory.age() > D * 2);

    world.set_weather(caller, Weather::default());
    world.run_until("it is right", BEAT * 2, |world| is_right(world, &directory));
}

#[test]
fn a_change_that_the_last_leader_did_not_publish_is_not_missed() {
    let (mut world, [leader, _], _, directory) = serving(2);
    world.on_call(move |call| (call.by == leader && call.keys == ["routes"]).then(Fate::denied));
    let key = world.placement().into_iter().find(|(_, it)| *it != leader).unwrap().0;
    let paused = key.clone();
    world.operate(async move |admin| admin.pause(&paused).await).unwrap();
    world.run_for(D);
    assert_ne!(directory.lookup(&key), Route::Paused);

    world.crash(leader);

    world.run_until("it knows", D * 2, |_| directory.lookup(&key) == Route::Paused);
}

#[test]
fn it_finds_what_changes_while_no_worker_runs_where_reads_are_free() {
    let mut world = world_with(1);
    world.hints().pass(HintFaults::default());
    let (_, directory) = world.open_directory();

    world.operate(async |admin| admin.pause("key-0").await).unwrap();

    world.run_until("it knows", D + BEAT * 2, |_| directory.lookup("key-0") == Route::Paused);
}

#[test]
fn a_holder_with_no_address_is_not_given_the_last_ones() {
    let (mut world, [first], _, directory) = serving(1);
    world.service = None;
    world.start("plain");

    world.leave(first);
    world.await_takeover(first, &["key-0".into()], D);
    world.run_for(D);

    assert_eq!(directory.lookup("key-0"), Route::Unheld);
}

#[test]
fn a_dead_holder_is_not_named_for_ever_if_no_one_can_take_its_lease() {
    let (mut world, [_, victim], _, directory) = serving(2);
    let (key, name) = (world.keys_of(victim).remove(0), world.workers[&victim].name.clone());
    let pinned = key.clone();
    world.operate(async move |admin| admin.pin(&pinned, &name).await).unwrap();

    world.crash(victim);

    world.run_until("it has no holder", D * 14, |_| directory.lookup(&key) == Route::Unheld);
    assert!(is_right(&world, &directory));
}

#[test]
fn a_caller_with_another_count_of_shards_is_refused() {
    let (world, [_], _, directory) = serving(1);
    let refusal = |count| directory.shard_of("abc", count).unwrap_err().to_string();
    assert!(refusal(16).contains("no count of shards yet"));

    world.operate(async |admin| admin.add_shards(16).await).unwrap();
    world.run_until("it knows", BEAT * 3, |_| directory.shard_of("abc", 16).is_ok());
    let other = world.operate(async |admin| admin.add_shards(17).await).unwrap_err();
    assert_eq!(other.to_string(), refusal(17));
    assert_eq!(world.rows(Kind::Leases).len(), 17);
}

#[test]
fn the_count_of_shards_changes_only_once_no_worker_runs() {
    let (mut world, [worker], _, _) = serving(1);
    let set = |world: &World, count| world.operate(async move |it| it.set_shards(count).await);
    set(&world, 16).unwrap();
    set(&world, 16).unwrap();

    let refusal = set(&world, 17).unwrap_err().to_string();
    assert!(refusal.contains("worker-0") && refusal.contains("stop every worker"), "{refusal}");
    assert_eq!(world.rows(Kind::Leases).len(), 17);

    world.crash(worker);
    set(&world, 17).unwrap();
    assert_eq!(world.operate(async |admin| admin.shards().await).unwrap(), Some(17));
}

#[test]
fn a_directory_learns_of_another_count_before_it_shows_a_new_holder() {
    let (mut world, [worker], caller, directory) = serving(1);
    world.operate(async |admin| admin.set_shards(2).await).unwrap();
    world.settle(3);
    world.run_until("it knows", BEAT * 3, |_| directory.shard_of("abc", 2).is_ok());
    let key = directory.shard_of("abc", 2).unwrap();
    world.on_call(move |call| (call.by == caller && call.keys == ["routes"]).then(Fate::denied));

    world.leave(worker);
    world.run_for(D);
    world.operate(async |admin| admin.set_shards(3).await).unwrap();
    world.start("worker-1");
    world.settle(4);
    assert!(directory.shard_of("abc", 2).is_ok());

    let asking = directory.clone();
    let refreshing = world.call(caller, async move { asking.refresh(&key).await });
    assert!(world.answer(&refreshing, "it is read", BEAT).unwrap().holder().is_some());
    let refusal = directory.shard_of("abc", 2).unwrap_err().to_string();
    assert!(refusal.contains("has 3 shards, and not 2"), "{refusal}");
}

#[test]
fn the_hash_agrees_with_the_published_vectors() {
    let vectors: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../docs/shard-vectors.json")).unwrap();
    assert!(vectors.len() > 20);
    for vector in vectors {
        let shards = serde_json::from_value(vector["shards"].clone()).unwrap();
        assert_eq!(shard_of(vector["text"].as_str().unwrap(), shards).as_str(), vector["key"]);
    }
}
