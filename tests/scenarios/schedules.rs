//! Schedules: each period runs once, whatever happens to the workers.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use leasehold::info::{Health, LeaseState, ScheduleInfo};
use leasehold::store::Kind;
use leasehold::{Error, HandlerResult, Run, Schedule};

use super::{Notes, world_with};
use crate::simulation::machine::START_DATE;
use crate::simulation::network::{Outage, Reply, Weather};
use crate::simulation::scheduler::{ProcessId, Scheduler};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq)]
struct Start {
    key: String,
    /// Since the simulation began.
    period: Duration,
    attempt: u32,
    by: ProcessId,
}

/// A job, and the notes of its runs on every worker.
#[derive(Clone)]
struct Job {
    schedule: Schedule,
    lasts: Duration,
    fails: fn(&Start) -> bool,
    starts: Notes<Start>,
    successes: Notes<Start>,
}

impl Job {
    fn new(schedule: Schedule, lasts: Duration) -> Self {
        Self { schedule, lasts, fails: |_| false, starts: Notes::new(), successes: Notes::new() }
    }

    fn start_worker(&self, world: &mut World, name: &str) -> ProcessId {
        let (job, scheduler) = (self.clone(), world.scheduler.clone());
        // As the world numbers its processes.
        let by = ProcessId(world.workers.len() + 2);
        let run = move |run| job.clone().run(run, by, scheduler.clone());
        let handler = self.schedule.clone().handler(run);
        world.start_with(name, |it| it, move |work| work.beside(&handler))
    }

    async fn run(self, run: Run, by: ProcessId, scheduler: Scheduler) -> HandlerResult {
        let period = run.period().duration_since(SystemTime::UNIX_EPOCH + START_DATE).unwrap();
        let start =
            Start { key: run.lease().key().to_string(), period, attempt: run.attempt(), by };
        self.starts.add(start.clone());
        tokio::select! {
            biased;
            () = run.lease().stop_requested() => return Err("it was stopped".into()),
            () = scheduler.sleep(self.lasts) => {}
        }
        if (self.fails)(&start) {
            return Err("no luck".into());
        }
        self.successes.add(start);
        Ok(())
    }

    fn await_starts(&self, world: &World, count: usize, bound: Duration) {
        world.run_until("runs start", bound, |_| self.starts.all().len() >= count);
    }

    fn minutes_done(&self, key: &str) -> Vec<u64> {
        let done = self.successes.all().into_iter().filter(|it| it.key == key);
        done.map(|it| it.period.as_secs() / 60).collect()
    }
}

fn every(interval: Duration) -> Schedule {
    Schedule::every(interval).unwrap()
}

fn each_minute() -> Schedule {
    Schedule::cron("* * * * *", "UTC").unwrap()
}

fn schedule_of(world: &World, key: &str) -> ScheduleInfo {
    world.lease(key).schedule.unwrap()
}

/// One worker, with a run of `key-0` in progress.
fn running(job: &Job) -> (World, ProcessId) {
    let mut world = world_with(1);
    let worker = job.start_worker(&mut world, "first");
    job.await_starts(&world, 1, MINUTE * 2);
    (world, worker)
}

/// Ten minutes in which workers join, leave, crash and freeze, and two calm ones.
fn churn(world: &mut World, job: &Job, weather: Weather) {
    let keys = (0..6).map(|n| format!("key-{n}"));
    world.operate(async move |admin| admin.add_keys(keys).await).unwrap();
    let mut workers = vec![job.start_worker(world, "worker")];
    world.run_for(D);
    while world.now() < MINUTE * 10 {
        workers.push(job.start_worker(world, "worker"));
        world.set_all_weather(weather);
        let (pause, choice) = {
            let mut rng = world.scheduler.rng();
            (D.mul_f64(rng.f64() * 5.0), (rng.usize(..workers.len() - 1), rng.u8(..3)))
        };
        world.run_for(pause);
        if workers.len() > 2 {
            match (workers.remove(choice.0), choice.1) {
                (worker, 0) => world.leave(worker),
                (worker, 1) => world.crash(worker),
                (worker, _) => world.freeze(worker),
            }
        }
    }
    world.set_all_weather(Weather::default());
    world.run_for(MINUTE * 2);
}

#[test]
fn each_period_runs_once_through_joins_deploys_and_kills() {
    for seed in 0..4 {
        let (mut world, job) = (World::new(seed, true), Job::new(each_minute().catch_up(), D * 2));
        churn(&mut world, &job, Weather::default());
        for key in (0..6).map(|n| format!("key-{n}")) {
            assert_eq!(job.minutes_done(&key)[..11], Vec::from_iter(1..=11), "{key}, seed {seed}");
        }
        assert!(job.starts.all().iter().any(|it| it.attempt > 1), "seed {seed} cut no run short");
    }
}

#[test]
fn on_a_store_that_half_fails_no_period_is_lost_or_starts_after_its_success_was_stored() {
    for seed in 0..4 {
        let (mut world, job) = (World::new(seed, true), Job::new(each_minute().catch_up(), D));
        let (stored, starts) = (Notes::new(), job.starts.clone());
        let notes = stored.clone();
        world.on_write(move |write| {
            let last = write.is("schedule").map(|it| &it["last_run"]);
            if let Some(run) =
                last.filter(|it| write.kind == Kind::Leases && it["succeeded"] == true)
            {
                let period = Duration::from_millis(run["period_ms"].as_u64().unwrap()) - START_DATE;
                notes.add((write.key.clone(), period, starts.all().len()));
            }
            Reply::Deliver
        });
        let odds = 0.05;
        let weather = Weather {
            slow: odds,
            lose_request: odds,
            lose_reply: odds,
            land_late: odds,
            ..Weather::default()
        };
        churn(&mut world, &job, weather);

        let (stored, starts) = (stored.all(), job.starts.all());
        for (key, period, earlier) in &stored {
            let again = starts[*earlier..].iter().find(|it| (&it.key, &it.period) == (key, period));
            assert_eq!(again, None, "seed {seed}");
        }
        let done = stored.iter().filter(|it| it.1 <= MINUTE * 11).map(|it| (&it.0, it.1));
        assert_eq!(BTreeSet::from_iter(done).len(), 6 * 11, "seed {seed}");
    }
}

#[test]
fn a_run_that_ends_while_the_store_is_away_is_not_repeated() {
    let job = Job::new(every(HOUR), D / 2);
    let (world, worker) = running(&job);
    world.set_weather(worker, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_for(D * 3);
    world.set_weather(worker, Weather::default());
    world.settle(1);

    assert_eq!(job.starts.all().len(), 1);
    assert!(schedule_of(&world, "key-0").last_run.unwrap().succeeded);
}

#[test]
fn a_move_waits_for_the_run_in_progress_and_comes_before_the_next() {
    // Each run overruns, so the next is due as it ends.
    let job = Job::new(every(D * 4), D * 6);
    let (mut world, first) = running(&job);
    let second = job.start_worker(&mut world, "second");
    world.run_for(D);
    world.operate(async |admin| admin.move_lease("key-0", "second").await).unwrap();
    job.await_starts(&world, 2, D * 7);

    let starts = Vec::from_iter(job.starts.all().iter().map(|it| (it.by, it.attempt)));
    assert_eq!((starts, job.successes.all().len()), (vec![(first, 1), (second, 1)], 1));
}

#[test]
fn a_pause_and_a_shutdown_cut_a_run_short_and_it_is_repeated() {
    let job = Job::new(every(HOUR).max_retries(0), MINUTE * 5);
    let (mut world, first) = running(&job);
    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    world.run_until("it stops", D, |world| world.holder("key-0").is_none());
    world.operate(async |admin| admin.resume("key-0").await).unwrap();
    job.await_starts(&world, 2, D);
    job.start_worker(&mut world, "second");
    world.leave(first);
    job.await_starts(&world, 3, D * 2);

    let starts = job.starts.all();
    assert!(starts.iter().zip(1..).all(|(it, n)| (it.period, it.attempt) == (starts[0].period, n)));
    let shown = world.lease("key-0");
    assert_eq!((shown.failures, shown.schedule.unwrap().running.unwrap().attempt), (0, 3));
}

#[test]
fn a_period_that_is_given_up_leaves_its_lease_failing_until_a_run_succeeds() {
    let fails = |start: &Start| start.period < MINUTE;
    let job = Job { fails, ..Job::new(every(HOUR).max_retries(2), BEAT) };
    let (world, _) = running(&job);
    world.run_for(MINUTE * 10);

    let lease = world.lease("key-0");
    assert_eq!((job.starts.all().len(), lease.state), (3, LeaseState::Failing));
    assert_eq!(lease.error.unwrap(), "no luck; this run is not tried again");
    assert_ne!(world.status().health, Health::Good);

    world.operate(async |admin| admin.run_now("key-0").await).unwrap();
    world.run_for(D);
    assert_eq!((job.starts.all().len(), world.status().health), (4, Health::Good));
}

#[test]
fn a_run_is_dropped_at_its_time_limit_and_has_failed() {
    let job = Job::new(every(HOUR).time_limit(D).max_retries(0), HOUR);
    let (world, _) = running(&job);
    world.run_for(D * 5);

    let last = schedule_of(&world, "key-0").last_run.unwrap();
    assert_eq!(last.error.unwrap(), "the run was stopped at its time limit of 10s");
    assert_eq!((last.duration_ms, job.starts.all().len()), (10_000, 1));
}

#[test]
fn runs_wait_their_turn_under_a_cap_and_one_that_waits_long_is_overdue() {
    let (mut world, cap) = (world_with(3), NonZeroU32::new(2).unwrap());
    let job = Job::new(every(HOUR).max_runs(cap), D * 6);
    job.start_worker(&mut world, "worker");
    world.run_for(D * 5);

    let started = Vec::from_iter(job.starts.all().into_iter().map(|it| it.key));
    assert_eq!(started.len(), 2);
    for key in (0..3).map(|n| format!("key-{n}")) {
        assert_eq!(schedule_of(&world, &key).overdue, !started.contains(&key), "{key}");
    }
    let concern = world.status().concerns.remove(0);
    assert_eq!(concern.cause.unwrap(), "its scheduled run is overdue");

    world.run_for(D * 9);
    assert_eq!((job.successes.all().len(), world.status().health), (3, Health::Good));
}

#[test]
fn a_run_that_hangs_past_the_next_period_shows_also_while_a_move_waits_for_it() {
    let job = Job::new(every(D * 2), HOUR);
    let (mut world, _) = running(&job);
    job.start_worker(&mut world, "second");
    world.run_for(D);
    world.operate(async |admin| admin.move_lease("key-0", "second").await).unwrap();
    world.run_for(D * 5);
    assert_eq!(world.lease("key-0").state, LeaseState::Stalled);
}

#[test]
fn a_request_waits_for_the_run_in_progress_and_uses_up_no_period() {
    let job = Job::new(every(HOUR), D * 2);
    let (world, _) = running(&job);
    let next_at_ms = schedule_of(&world, "key-0").next_at_ms;
    for _ in 0..2 {
        world.operate(async |admin| admin.run_now("key-0").await).unwrap();
    }
    assert!(schedule_of(&world, "key-0").requested);
    world.run_for(D * 10);

    let shown = schedule_of(&world, "key-0");
    assert_eq!(
        (job.successes.all().len(), shown.requested, shown.next_at_ms),
        (2, false, next_at_ms)
    );
}

#[test]
fn a_lease_with_no_schedule_cannot_be_run_now() {
    let (world, [_]) = super::fleet(1);
    let refusal = world.operate(async |admin| admin.run_now("key-0").await).unwrap_err();
    assert!(
        matches!(&refusal, Error::Conflict(why) if why.contains("no worker runs it on a schedule"))
    );
}

#[test]
fn a_clock_that_is_a_day_ahead_is_reported_and_costs_the_next_holder_no_period() {
    let job = Job::new(each_minute(), BEAT);
    let (mut world, first) = running(&job);
    world.run_for(D);
    world.clocks.date = Some(START_DATE + HOUR * 24);
    let fast = job.start_worker(&mut world, "fast");
    world.leave(first);
    world.run_for(D * 2);
    let concern = world.status().concerns.remove(0).summary;
    assert!(
        concern.starts_with("The clock of fast is 23h 59m") && concern.contains("ahead"),
        "{concern}"
    );

    world.clocks.date = None;
    job.start_worker(&mut world, "third");
    world.leave(fast);
    world.run_for(MINUTE * 3);
    assert_eq!(job.minutes_done("key-0"), [1, 24 * 60 + 1, 2, 3, 4]);
}

#[test]
fn a_key_that_is_added_again_starts_its_schedule_anew() {
    let job = Job::new(every(HOUR), BEAT);
    let (world, _) = running(&job);
    world.run_for(D);
    world.operate(async |admin| admin.remove_keys(["key-0"]).await).unwrap();
    world.operate(async |admin| admin.add_keys(["key-0"]).await).unwrap();
    job.await_starts(&world, 2, D * 2);
}

#[test]
fn a_schedule_that_cannot_catch_up_is_overdue_at_every_look() {
    let job = Job::new(every(D / 2).catch_up(), D);
    let (world, _) = running(&job);
    world.run_for(D * 10);
    for _ in 0..10 {
        world.run_for(BEAT * 3);
        assert!(schedule_of(&world, "key-0").overdue && world.status().health == Health::Warning);
    }
}

#[test]
fn failures_make_no_later_period_late() {
    let job = Job { fails: |_| true, ..Job::new(every(D).max_retries(0), BEAT) };
    let (world, _) = running(&job);
    world.run_for(D * 12 + D / 2);
    assert_eq!(job.starts.all().len(), 13);
}

#[test]
fn a_request_does_not_wait_for_the_next_retry() {
    let job = Job { fails: |_| true, ..Job::new(every(HOUR), BEAT) };
    let (world, _) = running(&job);
    job.await_starts(&world, 7, D * 10);
    world.run_for(BEAT * 3);
    world.operate(async |admin| admin.run_now("key-0").await).unwrap();
    job.await_starts(&world, 8, BEAT * 4);
}

#[test]
fn a_job_that_fails_on_one_worker_is_tried_on_another() {
    let job = Job { fails: |start| start.by == ProcessId(2), ..Job::new(every(HOUR), BEAT) };
    let (mut world, _) = running(&job);
    job.start_worker(&mut world, "second");
    world.run_until("it succeeds", D * 8, |_| job.successes.all().len() == 1);
}
