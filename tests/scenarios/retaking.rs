//! When a worker takes again a lease that failed or was given back, and when it forgets why it waited.

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::store::Kind;
use leasehold::{HandlerResult, WorkerHealth};
use serde_json::json;

use super::unled::{NOTHING, Unled, idle};
use super::{Notes, fleet};
use crate::simulation::network::Verb;
use crate::simulation::tap::Treatment;
use crate::simulation::work::Work;
use crate::simulation::{BEAT, D, by_hand};

/// A worker whose first run of `key-0` has just failed. `later` has the runs after it.
fn failed_once<F: Future<Output = HandlerResult> + Send + 'static>(
    later: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
) -> Unled {
    let runs = Notes::new();
    let handler = move |work| {
        runs.add(());
        let run = (runs.all().len() > 1).then(|| later(work));
        async move { run.ok_or("the first run fails")?.await }
    };
    let rig = Unled::with(1, |it| it, handler);
    rig.assign(&["key-0"]);
    rig.world.run_for(BEAT / 2);
    assert_eq!(rig.row("key-0")["failure"]["count"], 1);
    rig
}

#[test]
fn a_lease_that_is_given_back_is_declined_for_one_lease_duration() {
    let rig = Unled::new(1);
    let declined = || by_hand::report_of(&rig.world, &rig.member())["declined"].clone();

    rig.hold("key-0").give_back();
    rig.world.run_for(D - BEAT / 10);
    assert_eq!((rig.takes().len(), declined()), (1, json!(["key-0"])));

    rig.await_holding("key-0", BEAT / 3);
    rig.world.run_for(BEAT * 3);
    assert_eq!(declined(), json!([]));
}

#[test]
fn a_key_that_was_given_back_and_went_elsewhere_is_not_declined_for_ever() {
    let rig = Unled::new(1);
    let declined = || by_hand::report_of(&rig.world, &rig.member())["declined"].clone();
    rig.hold("key-0").give_back();
    rig.assign(NOTHING);

    rig.world.run_for(D / 2);
    assert_eq!(declined(), json!(["key-0"]));
    rig.world.run_for(D);
    assert_eq!(declined(), json!([]));
}

#[test]
fn a_worker_is_failing_before_its_handler_is_first_retried() {
    let rig = failed_once(|_| async { Err("so do the others".into()) });
    assert_eq!(rig.takes().len(), 1);
    assert!(matches!(rig.health(), WorkerHealth::Failing(_)));
}

#[test]
fn a_backoff_outlasts_a_new_assignment_and_is_forgotten_with_its_key() {
    let rig = failed_once(|_| async { Err("so do the others".into()) });
    rig.world.run_for(BEAT * 8);
    assert_eq!(rig.takes().len(), 4);

    rig.assign(&["absent", "key-0"]);
    rig.world.run_for(BEAT * 2);
    assert_eq!(rig.takes().len(), 4);
    assert!(matches!(rig.health(), WorkerHealth::Failing(_)));

    rig.assign(NOTHING);
    rig.world.run_for(BEAT / 10);
    assert_eq!(rig.health(), WorkerHealth::Good);
}

#[test]
fn a_lease_that_fails_on_its_way_out_does_not_leave_its_worker_failing() {
    let fail_soon = |work: Work| async move {
        work.sleep(BEAT * 3 / 2).await;
        Err("no".into())
    };
    let rig = Unled::with(1, |it| it, fail_soon);
    rig.hold("key-0");

    rig.assign(NOTHING);
    rig.world.run_for(BEAT * 2);

    assert_eq!(rig.row("key-0")["failure"]["count"], 1);
    assert_eq!(rig.health(), WorkerHealth::Good);
}

#[test]
fn a_worker_is_well_again_when_it_takes_a_row_whose_failures_have_been_cleared() {
    let rig = failed_once(idle);

    rig.edit("key-0", json!({ "failure": null }));
    rig.await_holding("key-0", BEAT);

    assert_eq!(rig.health(), WorkerHealth::Good);
}

#[test]
fn a_handover_without_progress_passes_the_failures_on() {
    let rig = failed_once(idle);
    rig.await_holding("key-0", BEAT);

    rig.assign(NOTHING);
    rig.world.run_for(BEAT * 2);
    rig.hold("key-0");

    assert_eq!(rig.row("key-0")["failure"]["count"], 1);
    assert!(matches!(rig.health(), WorkerHealth::Failing(_)));
}

#[test]
fn a_last_checkpoint_at_a_handover_clears_the_failures() {
    let rig = failed_once(|mut work| async move {
        work.lease.stop_requested().await;
        Ok(work.advance().await?)
    });
    rig.await_holding("key-0", BEAT);

    rig.assign(NOTHING);
    rig.world.run_for(BEAT * 2);

    let row = rig.row("key-0");
    assert!(row["holder"].is_null() && row["failure"].is_null(), "{row}");
}

#[test]
fn a_failure_after_progress_is_counted_and_timed_from_that_progress() {
    let rig = failed_once(|mut work| async move {
        work.sleep(BEAT * 2).await;
        work.advance().await?;
        work.sleep(BEAT).await;
        Err("again".into())
    });
    rig.await_holding("key-0", BEAT);

    rig.world.run_for(BEAT * 7 / 2);

    let failure = &rig.row("key-0")["failure"];
    assert_eq!([&failure["count"], &failure["longest_run_ms"]], [1, 1_000]);
}

#[test]
fn a_recovery_counts_once_it_is_stored_and_is_stored_once() {
    let rig = failed_once(idle);
    rig.await_holding("key-0", BEAT);
    rig.tap.treat(Treatment::Fail, |call| call.is(Verb::Write, Kind::Leases));
    rig.world.run_for(D + BEAT);
    assert!(matches!(rig.health(), WorkerHealth::Failing(_)));

    rig.tap.drop_rules();
    rig.tap.forget_calls();
    rig.world.run_for(BEAT);

    assert_eq!((rig.health(), &rig.row("key-0")["failure"]), (WorkerHealth::Good, &json!(null)));
    assert_eq!(rig.tap.calls(Verb::Write, Kind::Leases).len(), 1);
}

#[test]
fn a_leader_that_has_lapsed_no_longer_reports_on_the_policy() {
    let (world, [_, _]) = fleet(2);
    let leader = world.leader().unwrap();
    let name = &world.workers[&leader].name;
    let policy =
        || by_hand::report_of(&world, &by_hand::member_named(&world, name))["policy"].take();
    assert!(policy()["of"].is_object());

    world.freeze(leader);
    world.run_for(D * 2);
    world.thaw(leader);
    world.run_for(BEAT * 3);

    assert_eq!(policy()["of"], json!(null));
}

#[test]
fn a_handler_that_always_has_a_checkpoint_waiting_recovers() {
    let rig = failed_once(|work| async move {
        let checkpoint =
            |done: u32| work.lease.checkpoint(format!("{}:{done}", work.lease.token()));
        stream::iter(1..).map(checkpoint).buffered(2).try_collect::<()>().await?;
        Ok(())
    });

    rig.await_holding("key-0", BEAT);
    rig.world.run_for(BEAT / 2);

    assert!(rig.row("key-0")["failure"].is_null());
}
