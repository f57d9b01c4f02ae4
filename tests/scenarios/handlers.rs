//! Handlers that fail, block or step aside.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use leasehold::{Checkpoint, Coordinator, Error, Lease, Store};

use super::{Notes, fleet, world_with};
use crate::simulation::network::{Outage, Weather};
use crate::simulation::work::Work;
use crate::simulation::{BEAT, D};

#[test]
fn a_handler_that_fails_or_panics_is_retried_with_backoff_and_harms_no_other_lease() {
    let (mut world, attempts) = (world_with(3), Notes::new());
    let notes = attempts.clone();
    world.start_with(
        "worker",
        |it| it,
        move |work| {
            (work.lease.key().as_str() == "key-0").then(|| notes.add(work.now()));
            async move {
                match work.lease.key().as_str() {
                    "key-0" => Err("no route to the database".into()),
                    "key-1" => std::panic::resume_unwind(Box::new("out of bounds")),
                    _ => work.steadily().await,
                }
            }
        },
    );
    world.run_for(BEAT * 2);
    let healthy = world.holder("key-2").unwrap();

    assert!(world.run_while(D * 10, |world| world.holder("key-2") == Some(healthy)));

    let waits: Vec<_> =
        attempts.all().windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30]);
    assert_eq!(world.why("key-0"), "its handler fails on worker: no route to the database");
    assert_eq!(
        world.why("key-1"),
        "its handler fails on worker: the handler panicked: out of bounds"
    );
}

#[test]
fn an_outage_is_unavailability_until_the_deadline_and_then_the_end_of_the_holding() {
    let (mut world, errors) = (world_with(1), Notes::new());
    let notes = errors.clone();
    let worker = world.start_with(
        "worker",
        |it| it,
        move |mut work| {
            let notes = notes.clone();
            async move {
                while work.lease.is_held() {
                    work.sleep(BEAT / 2).await;
                    work.advance().await.err().into_iter().for_each(|error| notes.add(error));
                }
                Ok(())
            }
        },
    );
    world.settle(1);

    world.set_weather(worker, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_for(D);

    assert!(matches!(errors.all()[..], [Error::StoreUnavailable(_), Error::NotHolder { .. }]));
}

#[test]
fn a_lease_that_is_given_back_goes_to_another_worker() {
    let (world, [first, second]) = fleet(2);
    let coordinator = world.workers[&first].coordinator.lock().unwrap().clone().unwrap();
    let [lease] = &coordinator.held()[..] else { panic!("it holds {:?}", coordinator.held()) };
    assert_eq!(coordinator.lease(lease.key()).unwrap().token(), lease.token());

    lease.give_back();

    world.run_until("the other has it", D / 2, |world| {
        world.keys_of(second).contains(&lease.key().to_string())
    });
    assert!(coordinator.lease(lease.key()).is_none() && !lease.is_held());
}

#[test]
fn a_worker_that_stops_taking_keeps_what_it_has() {
    let (world, [closed, open]) = fleet(2);
    let kept = world.keys_of(closed);

    world.workers[&closed].coordinator.lock().unwrap().as_ref().unwrap().stop_taking();
    world.operate(async |admin| admin.add_keys(["w", "x", "y", "z"]).await).unwrap();
    world.settle(6);

    assert_eq!((world.keys_of(closed), world.keys_of(open).len()), (kept, 5));
}

#[test]
fn recorded_load_and_metrics_reach_the_fleet() {
    let mut world = world_with(1);
    let worker = world.start_with(
        "worker",
        |it| it.label("zone", "a"),
        |work: Work| async move {
            while work.goes_on_for(BEAT / 4).await {
                work.lease.record_load(25.0);
            }
            Ok(())
        },
    );
    world.run_for(BEAT);
    world.workers[&worker]
        .coordinator
        .lock()
        .unwrap()
        .as_ref()
        .unwrap()
        .set_metric("queue", 7.0)
        .unwrap();

    world.run_for(D * 2);

    let worker = world.operate(async |admin| admin.workers().await).unwrap().remove(0);
    assert!((95.0..=105.0).contains(&worker.load), "the load is {}", worker.load);
    assert_eq!((worker.metrics["queue"], worker.labels["zone"].as_str()), (7.0, "a"));
}

/// With real threads and a real clock. The handler blocks the only thread of the user's runtime.
#[tokio::test]
async fn a_handler_that_blocks_its_thread_for_five_durations_keeps_its_lease() {
    const DURATION: Duration = Duration::from_secs(2);
    let (store, (verdict, verdicts)) = (Store::memory(), mpsc::channel());
    let blocker = move |lease: Lease| {
        let verdict = verdict.clone();
        async move {
            std::thread::sleep(DURATION * 5);
            verdict.send((lease.is_held(), lease.checkpoint("done").await.is_ok()))?;
            lease.stop_requested().await;
            Ok(())
        }
    };
    let worker = Coordinator::builder(store).lease_duration(DURATION).start(blocker).await.unwrap();
    worker.admin().add_keys(["key"]).await.unwrap();

    let give_up = Instant::now() + Duration::from_secs(90);
    let verdict = loop {
        match verdicts.try_recv() {
            Ok(verdict) => break verdict,
            Err(_) => assert!(Instant::now() < give_up, "the handler never ran"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };

    assert_eq!(verdict, (true, true));
    worker.shutdown().await;
}

#[test]
fn an_empty_or_oversized_checkpoint_is_refused_and_costs_neither_the_lease_nor_the_last_one() {
    let (mut world, outcomes) = (world_with(1), Notes::new());
    let notes = outcomes.clone();
    world.start_with(
        "worker",
        |it| it,
        move |mut work| {
            let notes = notes.clone();
            async move {
                work.advance().await?;
                for bad in [String::new(), "x".repeat(Checkpoint::MAX_BYTES + 1)] {
                    notes.add(work.lease.checkpoint(bad).await);
                }
                work.hang().await
            }
        },
    );
    world.settle(1);

    assert!(matches!(outcomes.all()[..], [Err(Error::Invalid(_)), Err(Error::Invalid(_))]));
    let lease = world.operate(async |admin| admin.lease("key-0").await).unwrap();
    assert_eq!(lease.checkpoint.as_deref(), Some(&*format!("{}:1", lease.token.unwrap())));
}

#[test]
fn a_finish_that_another_task_hears_of_late_is_still_a_success() {
    let (mut world, leases) = (world_with(1), Notes::new());
    let notes = leases.clone();
    let worker = world.start_with(
        "worker",
        |it| it,
        move |work| {
            notes.add(work.lease.clone());
            async move {
                work.lease.stop_requested().await;
                Ok(())
            }
        },
    );
    world.settle(1);

    let lease = leases.all().remove(0);
    let late = world.call(worker, async move {
        let mut finish = std::pin::pin!(lease.finish());
        assert!(futures_util::FutureExt::now_or_never(&mut finish).is_none());
        lease.lost().await;
        finish.await
    });

    world.answer(&late, "the finish returns", BEAT).unwrap();
}
