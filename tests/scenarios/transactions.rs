//! Checkpoints that a handler commits in its own transactions, behind its worker's back.

use std::sync::Arc;
use std::time::Duration;

use leasehold::info::LeaseState;
use leasehold::store::{Backend, Change, Condition, Kind, Written};
use leasehold::{Error, HandlerResult, Lease, LossReason, Schedule, WorkerHealth};
use serde_json::{Value, json};

use super::store_calls::*;
use super::world_with;
use crate::simulation::network::{Fate, at_once};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::{Pending, World, collection};
use crate::simulation::{BEAT, D};

/// Commits checkpoints for the present holding of `key-0`, for as long as the row shows that one.
#[derive(Clone)]
struct Transactions {
    rows: Arc<dyn Backend>,
    row: Value,
}

impl Transactions {
    fn of(world: &World) -> Self {
        Self { rows: world.wire(world.operator).0.rows, row: lease_row(world) }
    }

    fn commit(&self, done: u64) -> bool {
        let change = (Change::default().set("checkpoint", format!("{}:{done}", self.row["token"])))
            .set("checkpoint_at_ms", done)
            .remove("failure")
            .increment("version");
        self.write(&change)
    }

    fn write(&self, change: &Change) -> bool {
        let fence = (Condition::present().equals("token", &self.row["token"]))
            .equals("holder", &self.row["holder"]);
        let written = at_once(self.rows.write(&collection(Kind::Leases), "key-0", &fence, change));
        matches!(written.unwrap(), Written::Applied(_))
    }

    /// One commits just before each write to the row lands. They count from 1.
    fn win_every_race(self, world: &World) -> Calls {
        let mut done = 0;
        route(world, move |call| {
            done += u64::from(writes_lease(call) && self.commit(done + 1));
            None
        })
    }
}

fn stored(world: &World) -> Option<u64> {
    lease_row(world)["checkpoint"].as_str()?.split_once(':')?.1.parse().ok()
}

fn lease(world: &World, worker: ProcessId) -> Lease {
    world.coordinator(worker).lease("key-0").unwrap()
}

fn start_checkpoint(world: &World, worker: ProcessId, done: u64) -> Pending<leasehold::Result<()>> {
    let lease = lease(world, worker);
    world.call(worker, async move { lease.checkpoint(format!("{}:{done}", lease.token())).await })
}

fn finish(world: &World, worker: ProcessId) -> leasehold::Result<()> {
    let lease = lease(world, worker);
    world.answer(&world.call(worker, async move { lease.finish().await }), "it finishes", BEAT)
}

fn await_release(world: &World) {
    world.run_until("it lets go", D, |world| lease_row(world)["holder"].is_null());
}

async fn fail_after_half_a_duration(work: Work) -> HandlerResult {
    work.sleep(D / 2).await;
    Err("new".into())
}

/// A worker has just taken `key-0`, which has failed five times, and slowly.
fn failing_holder<F: Future<Output = HandlerResult> + Send + 'static>(
    handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
) -> (World, ProcessId) {
    let mut world = world_with(1);
    let record = json!({
        "count": 5, "error": "old", "workers": ["other"], "member": NOBODY, "longest_run_ms": 600_000,
    });
    overwrite(&world, &json!({"failure": record}));
    let worker = world.start_with("worker", |it| it, handler);
    await_holder(&world, D);
    (world, worker)
}

#[test]
fn a_lease_with_a_backlog_is_stalled_only_once_its_transactions_stop() {
    let (world, worker) = lone_holder(|it| it, idle);
    let (transactions, coordinator) = (Transactions::of(&world), world.coordinator(worker));
    lease(&world, worker).report_backlog(50);

    for done in 1..=5 {
        assert!(world.run_while(D * 5 / 2, |_| coordinator.health() == WorkerHealth::Good));
        assert!(transactions.commit(done));
    }
    assert_eq!(world.lease("key-0").state, LeaseState::Held);

    world.run_until("it stalls", D * 4, |_| coordinator.health() != WorkerHealth::Good);
    assert!(matches!(coordinator.health(), WorkerHealth::Stalled(_)));
    assert!(lease(&world, worker).last_checkpoint().unwrap().ends_with(":5"));
}

#[test]
fn a_row_is_read_again_only_while_work_waits_with_no_sign_of_progress() {
    let (world, worker) = lone_holder(|it| it, idle);
    let (calls, lease) = (note_calls(&world), lease(&world, worker));
    world.run_for(D * 4);
    lease.report_backlog(50);
    for _ in 0..8 {
        world.run_for(D / 2);
        lease.record_load(1.0);
    }
    assert_eq!(calls.count(reloads), 0);

    world.run_for(D * 4);

    assert_eq!(calls.count(reloads), 4);
}

#[test]
fn a_failing_lease_recovers_by_a_transaction_long_before_its_probation_ends() {
    let (world, worker) = failing_holder(idle);
    let coordinator = world.coordinator(worker);
    world.run_for(D * 2);
    assert!(matches!(coordinator.health(), WorkerHealth::Failing(_)));

    assert!(Transactions::of(&world).commit(1));

    world.run_until("it recovers", D, |_| coordinator.health() == WorkerHealth::Good);
    let calls = note_calls(&world);
    world.run_for(D * 3);
    assert_eq!((calls.count(reloads), calls.count(writes_lease)), (0, 0));
    assert_eq!(world.lease("key-0").state, LeaseState::Held);
}

#[test]
fn a_failure_after_a_transaction_is_a_first_failure_with_the_shortest_backoff() {
    let (world, _) = failing_holder(fail_after_half_a_duration);
    assert!(Transactions::of(&world).commit(1));

    await_release(&world);

    let record = lease_row(&world)["failure"].clone();
    assert_eq!([&record["count"], &record["workers"]], [&json!(1), &json!(["worker"])]);
    assert_eq!((&record["error"], stored(&world)), (&json!("new"), Some(1)));
    await_holder(&world, BEAT * 3 / 2);
}

#[test]
fn a_handoff_after_a_transaction_keeps_its_checkpoint_and_brings_back_no_failures() {
    let (mut world, worker) = failing_holder(idle);
    assert!(Transactions::of(&world).commit(1));

    world.leave(worker);
    await_release(&world);

    assert_eq!(lease_row(&world)["failure"], Value::Null);
    let heir = world.start_with("heir", |it| it, idle);
    await_holder(&world, D);
    assert!(lease(&world, heir).last_checkpoint().unwrap().ends_with(":1"));
}

#[test]
fn transactions_without_pause_hold_up_neither_a_finish_nor_a_release() {
    let (world, worker) = lone_holder(|it| it, idle);
    let calls = Transactions::of(&world).win_every_race(&world);

    finish(&world, worker).unwrap();
    await_release(&world);

    assert_eq!(lease_row(&world)["finished"], true);
    assert_eq!((calls.count(writes_lease), stored(&world)), (4, Some(4)));
}

#[test]
fn a_dead_holders_transactions_without_pause_do_not_hold_up_the_next_take() {
    let (mut world, worker) = lone_holder(|it| it, idle);
    let heir = world.start_with("heir", |it| it, idle);
    world.settle(1);
    let transactions = Transactions::of(&world);
    transactions.clone().win_every_race(&world);

    world.crash(worker);
    world.run_until("the heir holds it", D * 2, |world| {
        world.holder("key-0").is_some_and(|(holder, _)| holder == heir)
    });

    assert!(lease(&world, heir).last_checkpoint().unwrap().ends_with(":2"));
    assert!(!transactions.commit(3));
}

#[test]
fn a_release_that_lost_to_a_transaction_and_lands_late_changes_nothing() {
    for is_taken_again in [false, true] {
        let handler = async |work: Work| match work.done {
            0 => fail_after_half_a_duration(work).await,
            _ => idle(work).await,
        };
        let (world, _) = lone_holder(|it| it, handler);
        assert!(Transactions::of(&world).commit(1));
        let mut fates = [None, Some(Fate::lands_late(D))].into_iter();
        route(&world, move |call| is_release(call).then(|| fates.next()).flatten().flatten());
        await_release(&world);
        match is_taken_again {
            true => await_holder(&world, BEAT * 2),
            false => world.operate(async |admin| admin.pause("key-0").await).unwrap(),
        }
        let row = lease_row(&world);

        world.run_for(D - BEAT / 10);

        assert_eq!(lease_row(&world), row);
    }
}

#[test]
fn a_write_that_lost_to_a_transaction_is_refused_by_a_row_that_went_back() {
    let (world, worker) = lone_holder(|it| it, idle);
    let (transactions, mut writes) = (Transactions::of(&world), 0);
    let restore = Change::default().set("version", &transactions.row["version"]);
    route(&world, move |call| {
        writes += u32::from(writes_lease(call));
        match writes {
            1 if writes_lease(call) => assert!(transactions.commit(1)),
            2 if writes_lease(call) => assert!(transactions.write(&restore)),
            _ => {}
        }
        None
    });

    let outcome = finish(&world, worker);

    assert!(matches!(outcome, Err(Error::NotHolder { reason: LossReason::Superseded, .. })));
}

#[test]
fn a_checkpoint_may_follow_a_transactions() {
    let (world, worker) = lone_holder(|it| it, idle);
    for done in [1, 3] {
        assert!(Transactions::of(&world).commit(done));

        world.answer(&start_checkpoint(&world, worker, done + 1), "it returns", D).unwrap();

        assert_eq!(stored(&world), Some(done + 1));
    }
}

#[test]
fn a_checkpoint_is_not_repeated_over_a_transaction_that_overtook_it() {
    let (world, worker) = lone_holder(|it| it, idle);
    let calls = route_first(&world, writes_lease, Fate::lands_late(BEAT));
    let pending = start_checkpoint(&world, worker, 1);
    calls.await_next(&world, writes_lease);

    assert!(Transactions::of(&world).commit(2));

    assert!(matches!(world.answer(&pending, "it returns", D), Err(Error::StoreUnavailable(_))));
    world.run_for(BEAT * 2);
    assert_eq!(stored(&world), Some(2));
}

#[test]
fn a_checkpoint_that_follows_one_transaction_does_not_land_over_the_next() {
    let (world, worker) = lone_holder(|it| it, idle);
    Transactions::of(&world).win_every_race(&world);

    let outcome = world.answer(&start_checkpoint(&world, worker, 0), "it returns", D);

    assert!(matches!(outcome, Err(Error::StoreUnavailable(_))));
    assert_eq!(stored(&world), Some(2));
}

#[test]
fn a_checkpoint_that_its_handler_gave_up_does_not_replace_a_later_transactions() {
    let (world, worker) = lone_holder(|it| it, idle);
    route_first(&world, writes_lease, Fate::slow_request(BEAT));
    let (lease, timeout) = (lease(&world, worker), world.scheduler.sleep(MOMENT));
    let impatient = world.call(worker, async move {
        tokio::select! {
            biased;
            _ = lease.checkpoint(format!("{}:1", lease.token())) => panic!("it was answered"),
            () = timeout => {}
        }
    });
    world.answer(&impatient, "it gives up", BEAT);

    assert!(Transactions::of(&world).commit(2));
    world.run_for(BEAT * 3);

    assert_eq!(stored(&world), Some(2));
}

#[test]
fn a_checkpoint_that_landed_unanswered_does_not_pass_for_a_transactions() {
    let (world, worker) = lone_holder(|it| it, idle);
    route_first(&world, writes_lease, Fate::lands_late(Duration::ZERO));

    world.answer(&start_checkpoint(&world, worker, 1), "it returns", D).unwrap();

    assert_eq!(stored(&world), Some(1));
}

#[test]
fn the_start_of_a_scheduled_run_that_lands_late_after_a_transaction_does_not_undo_its_end() {
    let handler = Schedule::every(D * 3).unwrap().handler(async |_| Ok(()));
    let (world, _) = lone_holder(|it| it, move |work| work.beside(&handler));
    let (transactions, mut writes) = (Transactions::of(&world), 0);
    let calls = route(&world, move |call| {
        writes += u32::from(writes_lease(call));
        assert!(writes != 1 || !writes_lease(call) || transactions.commit(1));
        (writes == 2 && writes_lease(call)).then(|| Fate::lands_late(D))
    });
    world.run_for(D * 9 / 2);

    assert_eq!(calls.count(writes_lease), 4);
    assert_eq!(lease_row(&world)["schedule"]["attempt"], Value::Null);
}
