//! The PostgreSQL store, on real servers. Workers have only the least grants.

mod checkpoint;
mod cluster;
mod connecting;
mod exactly_once;
mod failover;
mod fleet;
mod hints;
mod pgbouncer;
mod programs;
mod rows;
mod session;
mod tls;

use std::process::Command;

pub use self::cluster::Cluster;
pub use self::programs::program;
use crate::support::process::Process;

/// The command fails with this code, and one line that has all these words.
#[track_caller]
fn assert_fails(command: &mut Command, code: i32, words: &[&str]) -> String {
    let mut process = Process::start(command);
    let (exit, message) = (process.exit_code(), process.stderr());
    assert!(words.iter().all(|it| message.contains(it)), "{words:?} are not all in: {message}");
    assert_eq!((exit, message.lines().count()), (Some(code), 1), "{message}");
    message
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    assert_eq!(Process::start(command).exit_code(), Some(0), "{command:?}");
}
