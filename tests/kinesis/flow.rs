//! Numbered records, through splits and merges, while real workers join, leave and are killed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::Value;

use super::rig::{STREAM, leasehold};
use super::standin::{Kinesis, THROTTLED};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const KEYS: usize = 24;
const KILLED: [&str; 2] = ["killed-1", "killed-2"];

pub struct Delivery {
    pub worker: String,
    pub key: String,
    pub data: String,
    pub line: Value,
}

pub fn consumer(site: &Site, kinesis: &Kinesis, name: &str, flags: &str) -> Process {
    let flags =
        format!("--kinesis-stream {STREAM} --records --kinesis-poll-interval 200ms {flags}");
    let mut command = leasehold(site, kinesis, &format!("run {flags} -- sh -c"));
    Process::start(command.arg(include_str!("consumer.sh")).env("LEASEHOLD_NAME", name))
}

/// In the order in which the children logged them.
pub fn deliveries(site: &Site) -> Vec<Delivery> {
    let log = std::fs::read_to_string(site.path("records")).unwrap_or_default();
    let delivery = |text: &str| {
        let (worker, line) = text.split_once(' ').unwrap();
        let line: Value = serde_json::from_str(line).unwrap();
        let data = BASE64_STANDARD.decode(line["data"].as_str().unwrap()).unwrap();
        let key = line["partition_key"].as_str().unwrap().into();
        Delivery { worker: worker.into(), key, data: String::from_utf8(data).unwrap(), line }
    };
    log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(delivery).collect()
}

/// Each key's records count up from 0, and every third put is an aggregated record of three.
/// Returns how many each key has.
fn produce(kinesis: &Kinesis, stop: &AtomicBool) -> usize {
    let mut next = 0;
    for size in [1, 1, 3].into_iter().cycle().take_while(|_| !stop.load(Ordering::SeqCst)) {
        let numbers: Vec<_> = (next..next + size).map(|it: usize| it.to_string()).collect();
        for key in (0..KEYS).map(|key| format!("key-{key}")) {
            match &numbers[..] {
                [number] => kinesis.put(STREAM, &key, number),
                numbers => kinesis.put_aggregate(STREAM, &key, numbers),
            };
        }
        next += size;
        std::thread::sleep(Duration::from_millis(400));
    }
    next
}

fn disturb(site: &Site, kinesis: &Kinesis, flags: &str) -> Vec<Process> {
    let start = |name| consumer(site, kinesis, name, &format!("--lease-duration 4s {flags}"));
    let works = |name: &str| {
        let before = deliveries(site).len();
        wait_until(&format!("{name} reads"), || {
            deliveries(site)[before..].iter().any(|it| it.worker == name)
        });
    };
    let leave = |mut worker: Process| {
        worker.signal(Signal::TERM);
        assert_eq!(worker.exit_code(), Some(0));
    };

    let first = start(KILLED[0]);
    works(KILLED[0]);
    let second = start("leaves-1");
    kinesis.split(STREAM, 0);
    works("leaves-1");
    kinesis.split(STREAM, 1);
    kinesis.expire_iterators();
    let third = start("leaves-2");
    works("leaves-2");
    works(KILLED[0]);
    // It leads, and the merge is of shards with different parents.
    kinesis.merge(STREAM, 3, 4);
    first.signal(Signal::KILL);

    let fourth = start(KILLED[1]);
    kinesis.fail("GetRecords", &[THROTTLED; 6]);
    kinesis.split(STREAM, 6);
    leave(second);
    works(KILLED[1]);
    fourth.signal(Signal::KILL);
    kinesis.merge(STREAM, 2, 7);
    let last = start("stays");
    works("stays");
    kinesis.merge(STREAM, 8, 5);
    leave(third);
    works("stays");
    vec![last]
}

#[test]
fn by_polling_none_is_skipped_each_key_keeps_its_order_and_only_kills_repeat() {
    assert_flows(&Kinesis::start(), "");
}

#[test]
fn by_fan_out_none_is_skipped_each_key_keeps_its_order_and_only_kills_repeat() {
    let kinesis = Kinesis::start();
    kinesis.end_subscriptions_after(Duration::from_secs(6));
    let records = assert_flows(&kinesis, "--kinesis-fan-out");
    // Three puts have five numbers, and polls bring what is read between subscriptions.
    assert!(kinesis.pushed_records() > records / 5, "{} of {records}", kinesis.pushed_records());
}

/// Returns how many records there were.
fn assert_flows(kinesis: &Kinesis, flags: &str) -> usize {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (site, stop) = (Site::sqlite(), AtomicBool::new(false));
    kinesis.create(STREAM, 2);
    let (_workers, each) = std::thread::scope(|scope| {
        let (producer, stop) = (scope.spawn(|| produce(kinesis, &stop)), StopOnDrop(&stop));
        let workers = disturb(&site, kinesis, flags);
        drop(stop);
        (workers, producer.join().unwrap())
    });
    wait_until("the last record of every key is read", || {
        let last = deliveries(&site).into_iter().filter(|it| it.data == (each - 1).to_string());
        last.map(|it| it.key).collect::<BTreeSet<_>>().len() == KEYS
    });

    let (all, mut latest) = (deliveries(&site), BTreeMap::new());
    let mut readers = BTreeMap::new();
    for Delivery { worker, key, data, .. } in &all {
        let number: usize = data.parse().unwrap();
        let (next, by) = latest.insert(key, (number + 1, worker.as_str())).unwrap_or((0, worker));
        assert!(number <= next, "{key} skipped from {next} to {number}, in {worker}");
        let follows_a_kill = KILLED.contains(&by) && by != worker;
        assert!(number == next || follows_a_kill, "{key} went back to {number}, {by} to {worker}");
        if let Some(earlier) = readers.insert((key, number), worker.as_str()) {
            assert!(KILLED.contains(&earlier), "{earlier} and {worker} both read {key} {number}");
        }
    }
    assert_eq!(readers.len(), each * KEYS);
    println!("{} records, and {} repeats", readers.len(), all.len() - readers.len());
    wait_until("only the two open shards have leases", || site.status()["leases"]["total"] == 2);
    readers.len()
}
