//! The real Kinesis Client Library, on loopback. `setup.sh` installs it.

pub mod kinesis;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::support::emulator::TABLE;
use crate::support::process::Process;

const SMALL_JVM: [&str; 4] =
    ["-Xmx192m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// One line of a Java worker's output. Our test handlers record the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub ms: u64,
    pub worker: String,
    pub kind: Kind,
    pub shard: String,
    pub checkpoint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Began,
    Checkpointed,
    Refused,
    HandedOver,
    Lost,
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}

/// How the Java workers of one fleet are started.
pub struct Launch {
    pub dynamodb: String,
    pub kinesis: String,
    /// `kcl2` starts a new fleet in taker mode, and `kcl3` in leader mode.
    pub version: &'static str,
    /// `None` leaves every timer as KCL has it.
    pub failover: Option<Duration>,
}

pub struct Java {
    pub process: Process,
}

impl Launch {
    pub fn start(&self, name: &str) -> Java {
        Java { process: Process::start(&mut self.command(name)) }
    }

    pub fn command(&self, name: &str) -> Command {
        self.command_with(name, &SMALL_JVM)
    }

    /// It inherits only `PATH`, so that it can find no real account.
    pub fn command_with(&self, name: &str, jvm_flags: &[&str]) -> Command {
        let peer = installed_peer();
        let classes = format!("{0}/classes:{0}/jars/*", peer.display());
        let mut command = Command::new("java");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
            .envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")]);
        command.args(jvm_flags).args([
            "-Djdk.net.hosts.file=/etc/hosts",
            "-cp",
            &classes,
            "Worker",
        ]);
        command.args([TABLE, "stream", name, &self.dynamodb, &self.kinesis, self.version]);
        command.args(self.failover.map(|it| it.as_millis().to_string()));
        command
    }
}

impl Java {
    pub fn events(&self) -> Vec<Event> {
        events_of(&self.process)
    }
}

pub fn events_of(process: &Process) -> Vec<Event> {
    let output = process.stdout();
    let whole_lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn installed_peer() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let peer = variable("LEASEHOLD_TEST_KCL").or(cache.map(|it| it.join("leasehold/kcl-peer")));
    peer.filter(|it| it.join("classes/Worker.class").exists()).expect("run tests/kcl/peer/setup.sh")
}
