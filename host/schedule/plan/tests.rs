use std::collections::BTreeSet;

use super::*;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
/// A midnight in UTC.
const DAY: u64 = 20_000 * 24 * HOUR;

/// One lease, on whichever worker has it.
struct Job {
    schedule: Schedule,
    progress: Option<ScheduleProgress>,
    request_ms: Option<u64>,
}

impl Job {
    /// It is first taken at half past midnight.
    fn new(schedule: Schedule) -> Self {
        let mut job = Self { schedule, progress: None, request_ms: None };
        job.progress = Some(job.plan().resume(None, DAY + 30 * MINUTE));
        job
    }

    fn plan(&self) -> Plan<'_> {
        Plan::new(&self.schedule, &Key::new("key").unwrap(), timing())
    }

    fn start(&mut self, now: u64) -> Option<Attempt> {
        let progress = self.plan().resume(self.progress.clone(), now);
        let started = self.plan().start(&progress, self.request_ms, Token(1), now);
        self.progress = Some(started.clone().map_or(progress, |(_, progress)| progress));
        Some(started?.0)
    }

    /// The period that it ran for.
    fn run(&mut self, now: u64, error: Option<&str>) -> Option<u64> {
        let attempt = self.start(now)?;
        let progress = self.progress.as_ref().unwrap();
        self.progress = Some(self.plan().end(progress, attempt, error, (Duration::ZERO, now)));
        Some(attempt.period_ms)
    }

    /// The hours of all the periods that succeed at this hour.
    fn hours_run_at(&mut self, hour: u64) -> Vec<u64> {
        let periods = std::iter::from_fn(|| self.run(DAY + hour * HOUR, None));
        periods.map(|period| (period - DAY) / HOUR).collect()
    }
}

fn timing() -> Timing {
    Timing::new(Duration::from_secs(10), None).unwrap()
}

fn cron(expression: &str) -> Schedule {
    Schedule::cron(expression, "UTC").unwrap()
}

fn hourly() -> Schedule {
    cron("0 * * * *")
}

#[test]
fn a_new_lease_waits_for_its_cron_time_but_an_interval_runs_at_once() {
    let taken = DAY + 30 * MINUTE;
    assert_eq!(Job::new(hourly()).run(taken, None), None);
    let mut job = Job::new(Schedule::every(Duration::from_hours(1)).unwrap());
    let runs = [0, HOUR - 1, HOUR + 5].map(|later| job.run(taken + later, None));
    assert_eq!(runs, [Some(taken), None, Some(taken + HOUR)]);
}

#[test]
fn after_an_outage_the_latest_period_runs_or_on_request_all() {
    let mut job = Job::new(hourly());
    assert_eq!(job.hours_run_at(4), [4]);
    assert_eq!(job.progress.unwrap().missed_from_ms, Some(DAY + HOUR));
    assert_eq!(Job::new(hourly().catch_up()).hours_run_at(4), [1, 2, 3, 4]);
}

#[test]
fn a_period_that_was_cut_short_comes_first_and_uses_up_no_retry() {
    let mut job = Job::new(hourly().max_retries(0));
    let numbers = [(); 3].map(|()| job.start(DAY + HOUR).unwrap().number);
    assert_eq!(numbers, [1, 2, 3]);
    assert_eq!(job.hours_run_at(5), [1, 5]);
}

#[test]
fn a_failed_period_is_tried_until_its_limit_or_the_next_period() {
    let mut limited = Job::new(hourly().max_retries(2));
    assert_eq!((0..9).filter_map(|n| limited.run(DAY + HOUR + n * MINUTE, Some("no"))).count(), 3);
    assert_eq!(limited.hours_run_at(2), [2]);

    for (schedule, expected) in [(hourly(), &[3][..]), (hourly().catch_up(), &[1, 2, 3])] {
        let mut job = Job::new(schedule);
        assert!((0..9).all(|n| job.run(DAY + HOUR + n * MINUTE, Some("no")) == Some(DAY + HOUR)));
        assert_eq!(job.hours_run_at(3), expected);
    }
}

#[test]
fn the_wait_before_a_retry_doubles_and_a_request_cuts_it_short() {
    let mut job = Job::new(hourly());
    let tried = (0..20).filter(|second| job.run(DAY + HOUR + second * 1000, Some("no")).is_some());
    assert_eq!(Vec::from_iter(tried), [0, 1, 3, 7, 15]);
    assert_eq!(job.progress.as_ref().unwrap().next_at_ms, Some(DAY + HOUR + 31_000));
    job.request_ms = Some(DAY + HOUR + 20_000);
    assert_eq!(job.run(DAY + HOUR + 20_000, None), Some(DAY + HOUR));
}

#[test]
fn a_request_is_one_more_run_unless_one_is_due_anyway() {
    let (mut job, asked) = (Job::new(hourly()), DAY + 40 * MINUTE);
    job.request_ms = Some(asked);
    assert_eq!([(); 2].map(|()| job.run(asked + 1, Some("no"))), [Some(asked), None]);
    job.request_ms = Some(asked + 1);
    assert_eq!(job.hours_run_at(1), [1]);
}

#[test]
fn the_periods_that_a_fast_clock_skipped_still_run_and_its_own_do_not_run_again() {
    let mut job = Job::new(hourly());
    assert_eq!([4, 5].map(|hour| job.hours_run_at(hour)), [[4], [5]]);
    let by_right_clocks = (1..=6).flat_map(|hour| job.hours_run_at(hour));
    assert_eq!(Vec::from_iter(by_right_clocks), [1, 2, 3, 6]);
}

#[test]
fn a_worker_that_is_behind_the_progress_runs_nothing_and_knows_it() {
    let mut job = Job::new(hourly().catch_up());
    job.hours_run_at(5);
    assert_eq!(job.hours_run_at(3), [0; 0]);
    let is_behind = |now| job.plan().is_behind(job.progress.as_ref().unwrap(), now);
    assert_eq!([is_behind(DAY + 3 * HOUR), is_behind(DAY + 5 * HOUR - 1)], [true, false]);
}

#[test]
fn no_period_succeeds_twice_whatever_the_clocks_and_the_schedules() {
    let every = |minutes| Schedule::every(Duration::from_mins(minutes)).unwrap();
    let spread = hourly().spread(Duration::from_mins(50));
    let schedules =
        [hourly(), hourly().catch_up(), spread, cron("*/20 * * * *"), every(60), every(45)];
    for seed in 0..20 {
        let (mut rng, mut job) = (fastrand::Rng::with_seed(seed), Job::new(hourly()));
        let mut succeeded = BTreeSet::new();
        for step in 0..200 {
            if rng.u8(..10) == 0 {
                job.schedule = rng.choice(&schedules).unwrap().clone();
            }
            let wrong_by = if rng.bool() { rng.i64(-20..20) * HOUR as i64 } else { 0 };
            let now = (DAY + step * 25 * MINUTE).saturating_add_signed(wrong_by);
            match rng.u8(..5) {
                0 => drop(job.start(now)),
                1 => drop(job.run(now, Some("no"))),
                _ => {
                    assert!(job.run(now, None).is_none_or(|it| succeeded.insert(it)), "seed {seed}")
                }
            }
        }
        assert!(succeeded.len() > 20, "seed {seed}");
    }
}

#[test]
fn a_new_expression_does_not_run_its_own_past() {
    let mut job = Job::new(cron("0 3 * * *"));
    assert_eq!(job.hours_run_at(3), [3]);
    job.schedule = cron("0 9 * * *");
    assert_eq!([12, 33].map(|hour| job.hours_run_at(hour)), [vec![], vec![33]]);
}

#[test]
fn a_spread_delays_each_key_by_its_own_part_and_leaves_the_period_as_it_is() {
    let schedule = hourly().spread(Duration::from_mins(10));
    let mut counts = [0; 10];
    for key in (0..1000).map(|n| Key::new(format!("tenant-{n}")).unwrap()) {
        counts[(Plan::new(&schedule, &key, timing()).delay_ms / MINUTE) as usize] += 1;
    }
    assert!(counts.iter().all(|count| (70..130).contains(count)), "{counts:?}");

    let mut job = Job::new(schedule);
    let due = DAY + HOUR + job.plan().delay_ms;
    assert_eq!([due - 1, due].map(|now| job.run(now, None)), [None, Some(DAY + HOUR)]);
}
