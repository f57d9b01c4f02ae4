//! Workers and commands of either release, on one store.

use std::process::Command;

use serde_json::Value;

use crate::built;
use crate::support::journal::RECORDER;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    Old,
    New,
}

impl Release {
    fn binary(self) -> String {
        match self {
            Self::Old => built("debug/leasehold"),
            Self::New => LEASEHOLD.to_owned(),
        }
    }

    pub fn command(self, site: &Site, arguments: &str) -> Command {
        let mut command = site.command(&self.binary());
        command.args(shlex::split(arguments).unwrap());
        command
    }

    #[track_caller]
    pub fn json(self, site: &Site, arguments: &str) -> Value {
        let mut process = Process::start(self.command(site, arguments).arg("--json"));
        assert_eq!(process.exit_code(), Some(0), "{self:?}: {arguments}");
        serde_json::from_str(&process.stdout()).unwrap()
    }
}

pub struct Worker {
    pub name: String,
    pub release: Release,
    pub process: Process,
}

impl Worker {
    /// Its children write the journal, and count.
    pub fn start(site: &Site, release: Release, name: &str, flags: &str) -> Self {
        let mut command = release.command(site, &format!("run {flags} -- sh -c"));
        command.arg([RECORDER, include_str!("counter.sh")].concat()).arg(release.binary());
        let process = Process::start(command.env("LEASEHOLD_NAME", name));
        Self { name: name.to_owned(), release, process }
    }
}

/// Each holding began at or after every checkpoint that an earlier one was told was stored.
#[track_caller]
pub fn assert_no_checkpoint_was_lost(site: &Site, key: &str) {
    let log = std::fs::read_to_string(site.path(&format!("{key}.log"))).unwrap();
    let mut highest = 0;
    for (event, count) in log.lines().map(|line| line.split_once(' ').unwrap()) {
        let count: u64 = count.parse().unwrap();
        assert!(event == "stored" || count >= highest, "{key} resumed at {count} after {highest}");
        highest = highest.max(count);
    }
    assert!(highest > 0, "{key} has no checkpoint");
}
