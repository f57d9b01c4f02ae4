//! When and how a worker lets a lease go: on a new assignment, as it leaves, and at a lapse.

use std::time::Duration;

use leasehold::store::Kind;
use leasehold::unstable::Executor;
use leasehold::{Error, Lease, LossReason};
use serde_json::json;

use super::Notes;
use super::unled::{NOTHING, Unled, idle};
use crate::simulation::network::Verb;
use crate::simulation::network::{Outage, Weather};
use crate::simulation::tap::Treatment;
use crate::simulation::work::Work;
use crate::simulation::{BEAT, D, by_hand};

impl Unled {
    #[track_caller]
    fn assert_asked_to_stop(&self, lease: &Lease, at: Duration) {
        self.world.run_until("it is asked to stop", D, |_| lease.is_stop_requested());
        let now = self.world.now();
        assert!(now.abs_diff(at) < BEAT / 5, "it is asked at {now:?}, and not at {at:?}");
    }

    fn checkpoint(&self, lease: &Lease) -> leasehold::Result<()> {
        let lease = lease.clone();
        let value = format!("{}:1", lease.token());
        let reply = self.world.call(self.worker, async move { lease.checkpoint(value).await });
        self.world.answer(&reply, "the checkpoint is answered", BEAT)
    }
}

#[test]
fn a_lease_is_handed_over_a_beat_and_a_half_after_it_is_first_withdrawn() {
    let rig = Unled::new(1);
    let (lease, changes) = (rig.hold("key-0"), by_hand::changes(&rig.world));

    let withdrawn = rig.assign(NOTHING);
    rig.assign(&["absent"]);

    rig.assert_asked_to_stop(&lease, withdrawn + BEAT * 3 / 2);
    rig.world.run_for(BEAT * 3);
    let row = rig.row("key-0");
    assert!(row["holder"].is_null() && row["handed_over_at_ms"].is_u64(), "{row}");
    assert_eq!(by_hand::report_of(&rig.world, &rig.member())["held"], json!({}));
    assert_eq!((rig.takes().len(), by_hand::changes(&rig.world)), (1, changes));
}

#[test]
fn a_handover_is_called_off_if_the_lease_is_assigned_back_in_time() {
    let rig = Unled::new(1);
    let lease = rig.hold("key-0");

    rig.assign(NOTHING);
    rig.assign(&["key-0"]);
    rig.world.run_for(D);

    assert!(!lease.is_stop_requested());
}

#[test]
fn a_new_assignment_does_not_wake_the_holdings_that_it_leaves_alone() {
    let rig = Unled::new(200);
    let keys = Vec::from_iter((0..200).map(|number| format!("key-{number}")));
    rig.assign(&keys[1..]);
    rig.world.run_for(BEAT * 3);

    let mut steps = 0;
    by_hand::assign(&rig.world, &rig.member(), &keys);
    rig.world.run_while(BEAT * 3 / 2, |_| {
        steps += 1;
        true
    });

    assert_eq!(rig.held().len(), 200);
    assert!(steps < 200, "tasks ran {steps} times");
}

#[test]
fn a_leaving_worker_says_so_at_once_and_works_three_more_beats_if_no_one_answers() {
    let rig = Unled::new(1);
    rig.assign(&["absent", "key-0"]);
    let (lease, member) = (rig.await_holding("key-0", BEAT / 4), rig.member());
    let (row, start) = (|| by_hand::get(&rig.world, Kind::Members, &member), rig.world.now());

    rig.world.leave(rig.worker);
    rig.world.run_for(BEAT / 5);
    assert_eq!(row()["leaving"], true);
    rig.tap.forget_calls();

    rig.assert_asked_to_stop(&lease, start + BEAT * 3);
    rig.world.run_until("it signs off", BEAT / 4, |_| row()["ended"] == true);
    assert_eq!(rig.looks("absent").len(), 0);
}

#[test]
fn a_leaving_worker_hands_over_a_beat_and_a_half_after_the_leader_answers() {
    // The second answer is so late that the receiver's notice outlasts the three beats.
    for answer_after in [BEAT / 4, BEAT * 9 / 4] {
        let rig = Unled::new(1);
        let lease = rig.hold("key-0");
        rig.world.leave(rig.worker);
        rig.world.run_for(answer_after);

        by_hand::assign(&rig.world, &rig.member(), NOTHING);

        rig.assert_asked_to_stop(&lease, rig.world.now() + BEAT * 3 / 2);
    }
}

#[test]
fn a_finished_lease_is_freed_and_announced_and_is_no_handoff() {
    let rig = Unled::new(1);
    let (lease, changes) = (rig.hold("key-0"), by_hand::changes(&rig.world));

    rig.world.call(rig.worker, async move { lease.finish().await });
    rig.world.run_for(BEAT);

    let row = rig.row("key-0");
    assert!(row["holder"].is_null() && row["handed_over_at_ms"].is_null(), "{row}");
    assert_eq!(by_hand::changes(&rig.world), changes + 1);
}

#[test]
fn at_a_lapse_a_handler_has_its_stopping_margin_to_clean_up() {
    let cleaned_up = Notes::new();
    let notes = cleaned_up.clone();
    let handler = move |work: Work| {
        let notes = notes.clone();
        async move {
            let reason = work.lease.lost().await;
            work.sleep(BEAT / 2).await;
            notes.add(reason);
            Ok(())
        }
    };
    let rig = Unled::with(1, |it| it, handler);
    rig.hold("key-0");

    let outage = Weather { outage: Some(Outage::Errors), ..Weather::default() };
    rig.world.set_weather(rig.worker, outage);
    rig.world.run_for(D + BEAT);

    assert_eq!(cleaned_up.all(), [LossReason::Lapsed]);
}

#[test]
fn a_lease_write_that_keeps_failing_does_not_keep_a_lapsed_worker_from_rejoining() {
    for write in ["take", "handover", "release", "release of a finished lease"] {
        let rig = Unled::new(2);
        let (lease, last_life) = (rig.hold("key-0"), rig.member());
        rig.tap.treat(Treatment::Fail, |call| call.change.touches("holder"));
        rig.tap.treat(Treatment::Delay(BEAT * 2), |call| call.names("changes"));
        match write {
            "take" => drop(rig.assign(&["key-0", "key-1"])),
            "handover" => drop(rig.assign(NOTHING)),
            "release" => lease.give_back(),
            _ => drop(rig.world.call(rig.worker, async move { lease.finish().await })),
        }
        rig.world.run_for(BEAT * 2);

        rig.world.freeze(rig.worker);
        rig.world.run_for(D);
        rig.world.thaw(rig.worker);

        rig.world.run_until(&format!("it rejoins in spite of a {write}"), BEAT, |world| {
            by_hand::get(world, Kind::Members, &last_life)["successor"].is_string()
        });
    }
}

#[test]
fn a_stuck_handlers_lease_is_freed_and_is_not_taken_there_again_until_it_has_ended() {
    let rig = Unled::with(1, |it| it.handoff_timeout(BEAT), idle);
    rig.hold("key-0");
    rig.world.stall(rig.worker, &[Executor::User]);
    rig.assign(NOTHING);
    rig.world.run_until("it is free", BEAT * 4, |_| rig.row("key-0")["holder"].is_null());

    rig.assign(&["key-0"]);
    rig.world.run_for(D);
    assert_eq!(rig.takes().len(), 1);
    assert_eq!(by_hand::report_of(&rig.world, &rig.member())["declined"], json!(["key-0"]));

    rig.world.thaw(rig.worker);
    rig.await_holding("key-0", BEAT / 4);
}

#[test]
fn a_holder_whose_row_has_passed_to_another_loses_the_lease_at_its_next_checkpoint() {
    let rig = Unled::new(1);
    let lease = rig.hold("key-0");
    rig.world.run_for(BEAT * 2);
    let other = by_hand::add_member(&rig.world, 1, json!({}));
    rig.edit("key-0", json!({ "holder": other, "version": lease.token().get() + 1 }));

    let refusal = rig.checkpoint(&lease);

    assert!(matches!(refusal, Err(Error::NotHolder { reason: LossReason::Superseded, .. })));
    assert_eq!(lease.last_checkpoint(), None);
}

#[test]
fn a_checkpoint_that_is_still_queued_at_the_handoff_timeout_is_not_sent() {
    let rig = Unled::with(1, |it| it.handoff_timeout(BEAT), Work::hang);
    let lease = rig.hold("key-0");
    rig.assert_asked_to_stop(&lease, rig.assign(NOTHING) + BEAT * 3 / 2);
    rig.tap.treat(Treatment::Delay(BEAT * 5 / 4), |call| call.change.touches("checkpoint"));

    for done in 1..=2 {
        let (lease, value) = (lease.clone(), format!("{}:{done}", lease.token()));
        rig.world.call(rig.worker, async move { lease.checkpoint(value).await });
    }
    rig.world.run_for(BEAT * 3);

    let writes = rig.tap.calls(Verb::Write, Kind::Leases);
    assert_eq!(writes.iter().filter(|call| call.change.touches("checkpoint")).count(), 1);
}

#[test]
fn a_checkpoint_that_the_store_fails_is_not_acknowledged_and_the_next_waits_a_little() {
    let rig = Unled::new(1);
    let lease = rig.hold("key-0");
    rig.tap.treat(Treatment::Fail, |call| call.is(Verb::Write, Kind::Leases));
    rig.tap.forget_calls();

    assert!(rig.checkpoint(&lease).is_err());
    assert_eq!(lease.last_checkpoint(), None);

    rig.tap.drop_rules();
    rig.checkpoint(&lease).unwrap();
    assert!(lease.last_checkpoint().is_some());
    let sent = rig.tap.times(Verb::Write, Kind::Leases, "key-0");
    assert!(sent[1] - sent[0] >= BEAT / 10, "{sent:?}");
}
