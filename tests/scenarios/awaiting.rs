//! How a worker waits for a lease that it cannot take yet, and what that costs.

use std::ops::Range;
use std::time::Duration;

use leasehold::store::Kind;
use serde_json::json;

use super::unled::Unled;
use crate::simulation::network::Verb;
use crate::simulation::tap::Treatment;
use crate::simulation::{BEAT, D, by_hand};

impl Unled {
    /// Gives `key-0` a holder that never beats, and returns that member's id.
    fn occupy(&self, duration: Duration) -> String {
        let duration_ms = duration.as_millis() as u64;
        let holder = by_hand::add_member(&self.world, 1, json!({ "duration_ms": duration_ms }));
        self.edit("key-0", json!({ "holder": holder, "holder_duration_ms": duration_ms }));
        holder
    }
}

#[test]
fn a_lease_is_read_ever_less_often_as_the_wait_for_it_drags_on() {
    let rig = Unled::new(1);
    rig.occupy(D * 100);

    let start = rig.assign(&["key-0"]);
    rig.world.run_for(D * 2 - BEAT / 2);
    rig.assign(&["absent", "key-0"]);
    rig.world.run_for(D * 2);

    let per_beat = |key, beats: Range<u32>| {
        let span = start + BEAT * beats.start..start + BEAT * beats.end;
        let looks = rig.looks(key).into_iter().filter(|at| span.contains(at)).count();
        (looks as f64 / beats.len() as f64).round()
    };
    let rates = [0..5, 5..10, 10..20, 20..25, 25..30, 31..40].map(|it| per_beat("key-0", it));
    assert_eq!(rates[..3], [10.0, 4.0, 4.0]);
    // Meanwhile it may join the looks at the newer key a little early.
    assert!(rates[3..5].iter().all(|rate| (4.0..=5.0).contains(rate)), "{rates:?}");
    assert_eq!((rates[5], per_beat("absent", 20..25)), (1.0, 10.0));
}

#[test]
fn leases_that_were_assigned_at_different_times_are_read_in_one_call() {
    let (rig, keys) = (Unled::new(0), ["absent-0", "absent-1", "absent-2"]);
    for count in 1..=3 {
        rig.assign(&keys[..count]);
    }
    rig.world.run_for(BEAT / 2);

    rig.tap.forget_calls();
    rig.world.run_for(BEAT * 2);

    let looks = rig.tap.calls(Verb::GetMany, Kind::Leases);
    assert_eq!(Vec::from_iter(looks.iter().map(|call| call.keys.len())), [3; 20]);
}

#[test]
fn a_slow_store_is_asked_for_400_leases_at_a_time_and_each_gets_its_turn() {
    let rig = Unled::new(1);
    rig.tap.treat(Treatment::Delay(BEAT / 5), |call| call.is(Verb::GetMany, Kind::Leases));
    let absent = (0..700).map(|number| format!("absent-{number}"));

    rig.assign(&Vec::from_iter(absent.chain(["key-0".into()])));

    rig.await_holding("key-0", BEAT);
    assert_eq!(rig.tap.most_at_once(Verb::GetMany, Kind::Leases), 4);
}

#[test]
fn a_waiting_worker_ends_a_silent_holder_itself_and_paces_its_attempts() {
    let rig = Unled::new(2);
    let holder = rig.occupy(D);
    // So that there are looks which leave out the lease that is waited for.
    rig.tap.treat(Treatment::Refuse, |call| call.is_take());
    rig.tap.treat(Treatment::Fail, |call| call.change.touches("ended"));

    rig.assign(&["key-0", "key-1"]);
    rig.world.run_for(D + BEAT * 3);

    let attempts = rig.tap.times(Verb::Write, Kind::Members, &holder);
    assert!((6..=12).contains(&attempts.len()), "{attempts:?}");
    rig.tap.drop_rules();
    rig.await_holding("key-0", BEAT);
}

#[test]
fn a_holder_is_read_once_a_beat_so_its_lease_is_taken_soon_after_it_signs_off() {
    let rig = Unled::new(1);
    let holder = rig.occupy(D * 100);
    rig.assign(&["key-0"]);
    rig.world.run_for(BEAT * 7 / 2);
    assert_eq!(rig.tap.times(Verb::GetMany, Kind::Members, &holder).len(), 4);

    by_hand::set(&rig.world, Kind::Members, &holder, json!({ "ended": true }));

    rig.await_holding("key-0", BEAT * 5 / 4);
}

#[test]
fn a_holder_that_has_let_go_is_no_longer_watched() {
    let rig = Unled::new(1);
    let holder = rig.occupy(D);
    rig.assign(&["absent", "key-0"]);
    rig.world.run_for(BEAT);

    rig.edit("key-0", json!({ "holder": null }));
    rig.await_holding("key-0", BEAT / 4);
    rig.world.run_for(D * 2);

    assert_eq!(rig.tap.times(Verb::Write, Kind::Members, &holder).len(), 0);
}

#[test]
fn after_a_lapse_a_worker_retakes_its_leases_as_soon_as_its_last_life_has_ended() {
    let rig = Unled::new(1);
    rig.hold("key-0");
    rig.world.freeze(rig.worker);
    rig.world.run_for(D);
    let last_life = rig.member();
    rig.tap.treat(Treatment::Delay(BEAT / 3), move |call| {
        call.verb == Verb::Write && call.names(&last_life)
    });

    rig.world.thaw(rig.worker);

    rig.await_holding("key-0", BEAT * 3 / 4);
}
