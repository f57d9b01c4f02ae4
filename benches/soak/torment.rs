//! A fleet of real processes, and what is done to it.

use std::collections::VecDeque;

use leasehold::Admin;
use rustix::process::Signal;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::stream::Stream;
use crate::support::component::policy_that;
use crate::support::http::Http;
use crate::support::journal::OBEDIENT;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const SHARDS: usize = 40;
const MORTALS: usize = 3;
const VIEWERS: usize = 10;
const PAGES: [&str; 4] = ["/overview", "/leases", "/history", "/policies"];

#[derive(Debug, Default)]
pub struct Tally {
    kills: u32,
    shutdowns: u32,
    swaps: u32,
    uploads: u32,
    viewers: u32,
}

pub struct Fleet<'a> {
    /// These are never killed, so that what they leak can add up. The first leads unless it lapses.
    pub elders: [Process; 2],
    pub console: Process,
    mortals: VecDeque<Process>,
    api: Http,
    admin: Admin,
    runtime: Runtime,
    pub tally: Tally,
    site: &'a Site,
}

fn start_worker(site: &Site, name: &str) -> Process {
    Process::start(&mut crate::with_timing(site.worker(name, SHARDS, OBEDIENT)))
}

impl<'a> Fleet<'a> {
    pub fn start(site: &'a Site) -> Self {
        let runtime = Runtime::new().unwrap();
        let leader = start_worker(site, "elder-0");
        site.journal().await_even(SHARDS, &["elder-0"]);
        let elders = [leader, start_worker(site, "elder-1")];
        let mortals = (0..MORTALS).map(|n| start_worker(site, &format!("first-{n}"))).collect();
        let ((console, api), admin) = (site.serve(), runtime.block_on(site.admin()));
        Self { elders, console, mortals, api, admin, runtime, tally: Tally::default(), site }
    }

    pub fn torment(&mut self, turn: u32) {
        if turn.is_multiple_of(2) {
            self.replace_a_worker(turn);
        }
        self.swap_the_policy(turn);
        self.replace_a_key(turn);
        for page in PAGES.iter().cycle().take(VIEWERS) {
            let mut stream = Stream::open(&self.api.url, page);
            assert_eq!(stream.status, 200, "{page}");
            stream.next_update();
            self.tally.viewers += 1;
            // It stays for an update or two, and then goes without a word.
            std::thread::spawn(move || {
                std::thread::sleep(crate::TURN * 2);
                drop(stream);
            });
        }
    }

    pub fn await_every_shard(&self) {
        wait_until("every shard is held", || {
            let states = self.api.column("/api/v1/leases?search=shard-&limit=1000", "state");
            states.len() == SHARDS && states.iter().all(|state| state == "held")
        });
    }

    fn replace_a_worker(&mut self, turn: u32) {
        let mut victim = self.mortals.pop_front().unwrap();
        let (signal, count) = match turn % 6 {
            0 => (Signal::TERM, &mut self.tally.shutdowns),
            _ => (Signal::KILL, &mut self.tally.kills),
        };
        victim.signal(signal);
        victim.exit_code();
        *count += 1;
        self.mortals.push_back(start_worker(self.site, &format!("mortal-{turn}")));
    }

    /// Each upload is a component never seen before, and replaces the one before it.
    fn swap_the_policy(&mut self, turn: u32) {
        let name = |turn| format!("upload-{turn}");
        let policy = match turn % 5 {
            0 => {
                let component = policy_that(&format!("(drop (i32.const {turn}))"));
                self.runtime.block_on(self.admin.upload_policy(&name(turn), component)).unwrap();
                if let Some(earlier) = turn.checked_sub(5) {
                    self.runtime.block_on(self.admin.remove_policy(&name(earlier))).unwrap();
                }
                self.tally.uploads += 1;
                name(turn)
            }
            1 | 3 => "count-based".into(),
            _ => "utilization-aware".into(),
        };
        let (headers, body) = ([("content-type", "application/json")], json!({ "name": policy }));
        self.api.send("PUT", "/api/v1/policy", &headers, &body.to_string()).json();
        self.tally.swaps += 1;
    }

    fn replace_a_key(&self, turn: u32) {
        let key = |turn| [format!("passing-{turn}")];
        self.runtime.block_on(self.admin.add_keys(key(turn))).unwrap();
        self.runtime.block_on(self.admin.remove_keys(key(turn.wrapping_sub(2)))).unwrap();
    }
}
