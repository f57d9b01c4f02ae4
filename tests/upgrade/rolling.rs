//! A fleet is upgraded and downgraded, one worker at a time.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::fleet::Release::{self, New, Old};
use crate::fleet::{Worker, assert_no_checkpoint_was_lost};
use crate::support::journal::Event;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

const SHARDS: usize = 6;
const WORKERS: usize = 3;

#[test]
fn on_sqlite() {
    roll_there_and_back(Site::sqlite());
}

#[test]
fn on_dynamodb() {
    roll_there_and_back(Site::dynamodb());
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    LeaderFirst,
    LeaderLast,
}

#[derive(Clone, Copy)]
enum End {
    Shutdown,
    Kill,
    Freeze,
}

fn roll_there_and_back(site: Site) {
    let mut fleet = Fleet::of_old_workers(site);
    let mut ends = [End::Shutdown, End::Kill, End::Freeze];
    for order in [Order::LeaderLast, Order::LeaderFirst] {
        for release in [New, Old] {
            ends.iter().for_each(|&end| fleet.replace_one(release, order, end));
            // So that leaders end in each way too.
            ends.rotate_left(1);
        }
        // Old leaders must now run the component that this release stores.
        fleet.site.output("policy activate count-based");
    }
    wait_until("the policy runs", || fleet.site.status()["policy"]["state"] == "healthy");

    let journal = fleet.site.journal();
    journal.assert_one_holder_and_rising_tokens();
    (0..SHARDS).for_each(|n| assert_no_checkpoint_was_lost(&fleet.site, &format!("shard-{n}")));
    assert_eq!(fleet.leaders_while_mixed, BTreeSet::from([Old, New]));
    println!("{} holdings on {} workers", journal.all(Event::Start).len(), fleet.started);
}

struct Fleet {
    workers: Vec<Worker>,
    started: usize,
    leaders_while_mixed: BTreeSet<Release>,
    site: Site,
}

impl Fleet {
    fn of_old_workers(site: Site) -> Self {
        let mut fleet =
            Self { workers: Vec::new(), started: 0, leaders_while_mixed: BTreeSet::new(), site };
        (0..WORKERS).for_each(|_| fleet.add(Old));
        fleet
    }

    fn add(&mut self, release: Release) {
        self.started += 1;
        let name = format!("{release:?}-{}", self.started);
        // Only this release can warm up, so old givers and old leaders meet a receiver that does.
        let prepare = if release == New { "--prepare true" } else { "" };
        let flags = format!("--shards {SHARDS} {prepare}");
        self.workers.push(Worker::start(&self.site, release, &name, &flags));
        self.await_even();
    }

    fn replace_one(&mut self, by: Release, order: Order, end: End) {
        self.add(by);
        let leader = self.await_leader();
        self.leaders_while_mixed.insert(self.workers[leader].release);
        let outdated = (0..self.workers.len()).filter(|&at| self.workers[at].release != by);
        let next = outdated.min_by_key(|&at| (at == leader) == (order == Order::LeaderLast));
        let mut process = self.workers.remove(next.unwrap()).process;
        match end {
            End::Shutdown => {
                process.signal(Signal::TERM);
                assert_eq!(process.exit_code(), Some(0));
            }
            End::Kill => process.signal(Signal::KILL),
            End::Freeze => self.site.freeze_between_writes(&process),
        }
        self.await_even();
    }

    fn await_even(&self) {
        let names = Vec::from_iter(self.workers.iter().map(|it| it.name.as_str()));
        self.site.journal().await_even(SHARDS, &names);
    }

    /// Returns its index, once the commands of both releases name it and find every lease held.
    fn await_leader(&self) -> usize {
        wait_for("both releases show the same fleet", || {
            let [old, new] = [Old, New].map(|release| release.json(&self.site, "status"));
            let all_held = [&old, &new].iter().all(|it| it["leases"]["held"] == SHARDS);
            let leads = |it: &Worker| old["leader"] == it.name && new["leader"] == it.name;
            self.workers.iter().position(leads).filter(|_| all_held)
        })
    }
}
