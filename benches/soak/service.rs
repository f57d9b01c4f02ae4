//! A stateful service behind the router, and a caller that counts the visits to its rooms.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::pair::Pair;
use crate::support::http::{Http, Reply};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::with_timing;

pub const APP: &str = "service";
const ROOMS: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Service {
    pub workers: Pair,
    pub router: Process,
    calling: Sender<()>,
    caller: JoinHandle<Visits>,
}

impl Service {
    pub fn start(site: &Site) -> Self {
        site.output(&format!("shards set {ROOMS} --app {APP} --yes"));
        let workers = Pair::start(|| worker(site));
        let route = format!("route --app {APP} --listen 127.0.0.1:0 --key path:0");
        let router = Process::start(&mut with_timing(site.leasehold(&route)));
        let (http, (calling, stopped)) =
            (Http::new(router.printed_after("Router:")), mpsc::channel());
        let caller = std::thread::spawn(move || {
            let (mut visits, mut room) = (Visits::default(), 0);
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                visits.note(room, &http.send("POST", &format!("/shard-{room}"), &[], ""));
                room = (room + 1) % ROOMS;
            }
            visits
        });
        Self { workers, router, calling, caller }
    }

    pub fn replace_a_worker(&mut self, site: &Site) {
        self.workers.replace_the_mortal(worker(site));
    }

    /// Prints what the caller saw, and returns whether all was well.
    pub fn judge(self) -> bool {
        drop(self.calling);
        let Visits { answered, cut_off, faults, warm, .. } = self.caller.join().unwrap();
        println!(
            "Through the router: {answered} requests answered, {cut_off} cut off, {} refused or \
             with a count that did not rise. {} holdings began warm.",
            faults.len(),
            warm.len()
        );
        faults.iter().take(10).for_each(|fault| println!("  {fault}"));
        faults.is_empty() && !warm.is_empty()
    }
}

fn worker(site: &Site) -> Command {
    let mut command = site.command(std::env::current_exe().unwrap().to_str().unwrap());
    command.arg("--room-worker");
    command
}

#[derive(Default)]
struct Visits {
    counts: [u64; ROOMS],
    answered: u64,
    /// Their worker was killed, or lost its lease, after it was sent them.
    cut_off: u64,
    faults: Vec<String>,
    /// The room and the token of each holding that began warm.
    warm: BTreeSet<(usize, u64)>,
}

impl Visits {
    fn note(&mut self, room: usize, reply: &Reply) {
        let is_from_a_worker = !reply.headers.contains_key("leasehold-error");
        match reply.status {
            200 => self.note_answer(room, serde_json::from_str(&reply.text).unwrap()),
            502 => self.cut_off += 1,
            500..600 if is_from_a_worker => self.cut_off += 1,
            status => self.faults.push(format!("shard-{room}: {status} {}", reply.text)),
        }
    }

    fn note_answer(&mut self, room: usize, (count, token, is_warm): (u64, u64, bool)) {
        let before = std::mem::replace(&mut self.counts[room], count);
        if count <= before {
            self.faults.push(format!("shard-{room}: {count} after {before}"));
        }
        self.answered += 1;
        self.warm.extend(is_warm.then_some((room, token)));
    }
}
