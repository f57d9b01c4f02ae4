//! Workers that are not written in Rust: children of `run` and `permit`, and clients of the sidecar.

mod child_api;
mod descendants;
mod guides;
mod job_control;
mod languages;
mod open_files;
mod output;
mod permit_command;
mod process_one;
mod proof_of_death;
mod relabelling;
mod schedules;
mod sidecar;
mod signals;
mod startup;
mod terminal;
mod upgrades;

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Pid;
use serde_json::Value;

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_for;

impl Site {
    /// Runs a shell script under `wrapper`, such as `run --shards 1`. It can call `leasehold`.
    fn script(&self, wrapper: &str, script: &str) -> Command {
        let mut command = self.leasehold(&format!("{wrapper} -- sh -c"));
        command.arg(script).env("PATH", path_with_leasehold());
        command
    }

    /// The whole lines of a file that a script writes.
    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(file)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| Some(line.strip_suffix('\n')?.into()))
            .collect()
    }

    #[track_caller]
    fn await_lines(&self, file: &str, count: usize) -> Vec<String> {
        let enough = || Some(self.lines(file)).filter(|lines| lines.len() >= count);
        wait_for(&format!("{file} has {count} lines"), enough)
    }

    #[track_caller]
    fn await_pid(&self, file: &str) -> Pid {
        Pid::from_raw(self.await_lines(file, 1)[0].parse().unwrap()).unwrap()
    }

    /// Whether any process still has the lock on this file.
    fn is_locked(&self, file: &str) -> bool {
        File::open(self.path(file)).unwrap().try_lock_shared().is_err()
    }

    #[track_caller]
    fn await_lease(&self, key: &str, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{key} {what}"), || {
            let mut show = Process::start(&mut self.leasehold(&format!("lease show {key} --json")));
            show.exit_code();
            let mut shown: Value = serde_json::from_str(&show.stdout()).ok()?;
            Some(shown["lease"].take()).filter(&fits)
        })
    }

    #[track_caller]
    fn await_pool(&self, name: &str, what: &str, fits: impl Fn(&Value) -> bool) {
        wait_for(&format!("{name} {what}"), || {
            serde_json::from_str(&self.output(&format!("pool show {name} --json")))
                .ok()
                .filter(&fits)
        });
    }
}

fn path_with_leasehold() -> String {
    let folder = std::path::Path::new(LEASEHOLD).parent().unwrap().display();
    format!("{folder}:{}", std::env::var("PATH").unwrap())
}

/// Sets the signal state that a command inherits, which must not depend on how the tests are run.
fn through_env(site: &Site, flag: &str, command: &Command) -> Command {
    let mut env = site.command("env");
    env.arg(flag).arg(command.get_program()).args(command.get_args());
    env
}

/// For a server that cannot report which port it chose.
fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[track_caller]
fn await_server(address: SocketAddr) -> Http {
    wait_for("it listens", || TcpStream::connect(address).ok());
    Http::new(format!("http://{address}"))
}

#[track_caller]
fn assert_exits(command: &mut Command, code: i32, words: &str) {
    let mut process = Process::start(command);
    assert_eq!(process.exit_code(), Some(code));
    assert!(process.stderr().contains(words), "{:?} lacks {words:?}", process.stderr());
}
