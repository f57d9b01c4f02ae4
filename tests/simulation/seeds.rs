//! Running many seeds.
//!
//! `LEASEHOLD_SEEDS` names one seed or a range, such as `0..100000`. `LEASEHOLD_SEEDS_FOR`, such as
//! `1h`, stops a range early.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::journal::Counts;
use super::storm::Storm;
use super::world::World;
use super::{kcl, lasting_recovery, permit_recovery, recovery, requirements, services};

/// What the seeds are run on.
struct Subject {
    /// A part of its test's name.
    test: &'static str,
    storm: fn(&mut World) -> Storm,
    recover: fn(&mut World) -> Duration,
    usual_seeds: Range<u64>,
    /// Each must be reached by the usual seeds. Most are messages that the product logs.
    rare_paths: &'static [&'static str],
}

const LEASES: Subject = Subject {
    test: "promises_hold",
    storm: Storm::new,
    recover: recovery::recover,
    usual_seeds: 0..300,
    rare_paths: LEASE_PATHS,
};

const LASTING: Subject = Subject {
    test: "lasting_faults",
    storm: Storm::with_lasting_faults,
    recover: lasting_recovery::recover,
    usual_seeds: 0..100,
    rare_paths: LASTING_PATHS,
};

const LARGE: Subject = Subject {
    test: "large_fleets",
    storm: Storm::on_a_large_fleet,
    recover: lasting_recovery::recover,
    usual_seeds: 0..4,
    rare_paths: &["a failing lease is tried on another worker", SET_ASIDE],
};

const SERVICES: Subject = Subject {
    test: "warm_ups_and_directories",
    storm: Storm::among_services,
    recover: services::recover,
    usual_seeds: 0..60,
    rare_paths: services::RARE_PATHS,
};

const REQUIREMENTS: Subject = Subject {
    test: "required_labels_hold",
    storm: Storm::with_required_labels,
    recover: requirements::recover,
    usual_seeds: 0..60,
    rare_paths: requirements::RARE_PATHS,
};

const PROOF: &str = "ended a member on proof of its death";
const SET_ASIDE: &str = "a worker fails what others can run, and is set aside";

const LASTING_PATHS: &[&str] = &[
    "a failing lease is tried on another worker",
    "a failing lease has recovered",
    SET_ASIDE,
    "a worker that is set aside is probed",
    "a worker that was set aside has recovered",
    "health was checked on a lease in trouble",
    "the store went back in time",
    "a lease's holder does not know of it, so it is assigned there",
];

const PERMITS: Subject = Subject {
    test: "permits_hold",
    storm: Storm::among_claimants,
    recover: permit_recovery::recover,
    usual_seeds: 0..150,
    rare_paths: PERMIT_PATHS,
};

const KCL: Subject = Subject {
    test: "kcl_fleets",
    storm: Storm::on_a_kcl_table,
    recover: kcl::recover,
    usual_seeds: 0..150,
    rare_paths: kcl::RARE_PATHS,
};

const PERMIT_PATHS: &[&str] = &[
    "a permit was lost",
    "a waiter lapsed",
    "a call was dropped",
    "a call timed out",
    "a claimant named another size",
    "an idle pool took a new size",
    "voided a ticket",
    "a ticket was void, so its claim draws another",
    "a lock went to its successor",
    "collected a pool",
    "a take lost a race",
    "a take was undone by a resizing",
    "declared a silent member dead",
    PROOF,
    "evicted an ended holder",
    "evicted an ended waiter",
    "collected a member",
];

const LEASE_PATHS: &[&str] = &[
    "this worker's leases have lapsed; it will rejoin",
    "declared a silent member dead",
    "a silent member beat just in time",
    PROOF,
    "a take had landed unanswered",
    "a take lost a race",
    "a holder adopted a newer version",
    "a holding was superseded",
    "a handler failed, and will be tried again",
    "a handler missed its handoff timeout",
    "a handler is stuck; its key is declined until it ends",
    "a worker is not taking its leases, so they go elsewhere",
    "the leader's rounds have stalled, so it gives way",
    "a deposed leader wrote an assignment",
    "an assignment was refused",
    "the policy's answer is late",
    "the policy is set aside for the fallback",
    "some of the policy's moves were dropped",
    "the fallback places leases",
    "collected a member",
    "collected a blob",
    "a collected key was made and taken again",
    "a tombstone was revived",
    "a lease was rewound",
];

#[derive(Debug, PartialEq)]
struct Run {
    trace: u64,
    counts: Counts,
    recovery: Duration,
    history: String,
}

fn run(subject: &Subject, seed: u64, detailed: bool) -> Run {
    let mut world = World::new(seed, detailed);
    (subject.storm)(&mut world).rage(&mut world);
    let recovery = (subject.recover)(&mut world);
    Run {
        trace: world.scheduler.trace(),
        counts: world.journal.counts(),
        recovery,
        history: world.journal.history(None),
    }
}

fn run_or_explain(subject: &Subject, seed: u64) -> Run {
    catch_unwind(|| run(subject, seed, false)).unwrap_or_else(|_| {
        let replayed = catch_unwind(|| run(subject, seed, true));
        panic!(
            "seed {seed} failed{}. Replay it with:\n  LEASEHOLD_SEEDS={seed} cargo test --test suite {}",
            if replayed.is_ok() { ", but passed when it was replayed" } else { "" },
            subject.test
        );
    })
}

#[derive(Default)]
struct Tally {
    passed: u64,
    failed: Vec<u64>,
    slowest_recovery: Duration,
    /// In how many seeds each path was reached.
    reached: Counts,
}

impl Tally {
    fn add(&mut self, seed: u64, run: Option<Run>) {
        let Some(run) = run else { return self.failed.push(seed) };
        self.passed += 1;
        self.slowest_recovery = self.slowest_recovery.max(run.recovery);
        run.counts.into_keys().for_each(|path| *self.reached.entry(path).or_default() += 1);
    }
}

/// On every core. A run with a time limit goes on after a failure, so that it is not wasted.
fn run_many(subject: &Subject, seeds: Range<u64>, time_limit: Option<Duration>) -> Tally {
    let (next, started) = (AtomicU64::new(seeds.start), Instant::now());
    let tally = Mutex::new(Tally::default());
    let take_seed = || {
        let carry_on = match time_limit {
            Some(limit) => started.elapsed() < limit,
            None => tally.lock().unwrap().failed.is_empty(),
        };
        Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| carry_on && seeds.contains(seed))
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in std::iter::from_fn(take_seed) {
                    let run = catch_unwind(|| run_or_explain(subject, seed)).ok();
                    tally.lock().unwrap().add(seed, run);
                }
            });
        }
    });
    tally.into_inner().unwrap()
}

fn chosen_seeds(subject: &Subject) -> Range<u64> {
    let Ok(text) = std::env::var("LEASEHOLD_SEEDS") else { return subject.usual_seeds.clone() };
    let number = |text: &str| {
        text.trim().parse::<u64>().expect("LEASEHOLD_SEEDS is a seed, or a range such as 0..500")
    };
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn the_promises_hold_under_every_seed() {
    try_seeds(&LEASES);
}

#[test]
fn lasting_faults_leave_no_dead_end_and_are_shown_under_every_seed() {
    try_seeds(&LASTING);
}

#[test]
fn large_fleets_keep_the_promises_under_every_seed() {
    try_seeds(&LARGE);
}

#[test]
fn warm_ups_and_directories_keep_the_promises_under_every_seed() {
    try_seeds(&SERVICES);
}

#[test]
fn required_labels_hold_under_every_seed() {
    try_seeds(&REQUIREMENTS);
}

#[test]
fn permits_hold_under_every_seed() {
    try_seeds(&PERMITS);
}

#[test]
fn kcl_fleets_keep_their_promises_under_every_seed() {
    try_seeds(&KCL);
}

fn try_seeds(subject: &Subject) {
    let seeds = chosen_seeds(subject);
    let time_limit =
        std::env::var("LEASEHOLD_SEEDS_FOR").ok().map(|it| humantime::parse_duration(&it).unwrap());
    let tally = run_many(subject, seeds, time_limit);
    println!(
        "{} seeds passed; the slowest recovery took {:.1?}",
        tally.passed, tally.slowest_recovery
    );
    let count = |&path| (path, tally.reached.get(path).copied().unwrap_or_default());
    let reached: Vec<(&str, _)> = subject.rare_paths.iter().map(count).collect();
    reached.iter().for_each(|(path, seeds)| println!("{seeds:>7}  {path}"));
    assert!(tally.failed.is_empty(), "these seeds failed, as told above: {:?}", tally.failed);
    assert!(tally.passed > 0, "no seed was run");
    if tally.passed >= subject.usual_seeds.end {
        let missed: Vec<_> = reached.iter().filter(|(_, seeds)| *seeds == 0).collect();
        assert!(missed.is_empty(), "these paths were never reached: {missed:?}");
    }
}

#[test]
fn seeds_that_once_failed_now_pass() {
    let seeds = include_str!("failed-seeds.txt").lines().filter_map(|line| line.split('#').next());
    for seed in seeds.map(str::trim).filter(|seed| !seed.is_empty()) {
        let (test, seed) = seed.split_once(' ').unwrap();
        let subject = [LEASES, LASTING, LARGE, SERVICES, REQUIREMENTS, PERMITS, KCL]
            .into_iter()
            .find(|it| it.test == test);
        run_or_explain(&subject.unwrap(), seed.parse().unwrap());
    }
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    assert_repeatable(&LEASES, 0..4);
    assert_repeatable(&LASTING, 0..1);
    assert_repeatable(&SERVICES, 0..1);
    assert_repeatable(&PERMITS, 0..2);
}

#[test]
fn a_seed_on_a_kcl_table_gives_the_same_trace_twice() {
    assert_repeatable(&KCL, 0..4);
}

fn assert_repeatable(subject: &'static Subject, seeds: Range<u64>) {
    for seed in seeds {
        let run = move |seed, detailed| run(subject, seed, detailed);
        // This one goes first, since only the first run to use a policy logs that it loads it.
        let plain = run(seed, false);
        let elsewhere = std::thread::spawn(move || run(seed, true)).join().unwrap();
        assert_eq!(run(seed, true), elsewhere);
        assert_eq!(plain.trace, elsewhere.trace, "keeping a history changes the run");
        assert_ne!(run(seed + 4, false).trace, elsewhere.trace);
    }
}
