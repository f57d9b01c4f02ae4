//! A fleet in this process, the real binary, and the policies that several tests use.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use leasehold::info::{Activation, PolicyState, PolicyStatus};
use leasehold::unstable::backend_of;
use leasehold::{Admin, Builder, Coordinator, Lease, Store};
use serde_json::Value;

use super::severable::Severable;
use crate::support::component::{policy_that, provocation};

pub const LEASES: usize = 12;
/// Long enough that a loaded machine lets no worker lapse.
const LEASE_DURATION: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(90);

/// Once provoked, it gives every lease to the first worker.
pub fn hoarder() -> Vec<u8> {
    policy_that(
        "(block $done (loop $next
           (br_if $done (i32.ge_u (local.get $i) (i32.load offset=12 (local.get $fleet))))
           (call $add_move (local.get $i) (i32.const 0))
           (local.set $i (i32.add (local.get $i) (i32.const 1)))
           (br $next)))",
    )
}

/// Once provoked, it logs "on a whim" and traps.
pub fn quitter() -> Vec<u8> {
    policy_that("(call $log (i32.const 22) (i32.const 9)) unreachable")
}

/// Polls until `look` gives `Ok`. Its last `Err` explains a timeout.
pub async fn eventually<T>(look: impl AsyncFn() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            Ok(found) => return found,
            Err(seen) => assert!(Instant::now() < deadline, "gave up waiting: {seen}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "expected {words:?} in: {text}");
}

pub struct Fleet {
    pub store: Store,
    workers: Vec<(Coordinator, Severable)>,
}

impl Fleet {
    pub fn without_workers(store: Store) -> Self {
        Self { store, workers: Vec::new() }
    }

    /// Three workers that hold four leases each.
    pub async fn start(store: Store) -> Self {
        let mut fleet = Self::without_workers(store);
        for name in ["a", "b", "c"] {
            fleet.join(name, |worker| worker).await;
        }
        fleet.admin().add_keys((0..LEASES).map(|index| format!("key-{index:02}"))).await.unwrap();
        fleet.until_counts_are(&[4, 4, 4]).await;
        fleet
    }

    /// Its handlers finish each lease whose key starts with `done`, and hold the others.
    pub async fn join(&mut self, name: &str, configure: impl FnOnce(Builder) -> Builder) {
        let link = Severable::new(backend_of(&self.store));
        let worker = Coordinator::builder(Store::new(link.clone()));
        let worker = configure(worker.name(name).lease_duration(LEASE_DURATION));
        let handler = |lease: Lease| async move {
            match lease.key().starts_with("done") {
                true => lease.finish().await?,
                false => lease.stop_requested().await,
            }
            Ok(())
        };
        self.workers.push((worker.start(handler).await.unwrap(), link));
    }

    pub fn admin(&self) -> &Admin {
        self.workers[0].0.admin()
    }

    pub async fn crash_the_leader(&mut self) {
        let leader = eventually(async || {
            self.admin().status().await.unwrap().leader.ok_or("no leader".into())
        })
        .await;
        let at = self.workers.iter().position(|(worker, _)| *worker.name() == leader).unwrap();
        self.workers.remove(at).1.sever();
    }

    /// Uploads a test policy and activates it under the settings that make it misbehave.
    pub async fn provoke(&self, name: &str, component: Vec<u8>) -> Activation {
        self.admin().upload_policy(name, component).await.unwrap();
        self.admin().activate_policy(name, Some(provocation())).await.unwrap()
    }

    /// Each key's holder and token, as the workers themselves see it.
    pub fn holdings(&self) -> BTreeMap<String, (String, u64)> {
        let all = self.workers.iter().flat_map(|(worker, _)| {
            let holding = |lease: &Lease| (worker.name().to_string(), lease.token().get());
            worker.held().into_iter().map(move |lease| (lease.key().to_string(), holding(&lease)))
        });
        all.collect()
    }

    /// In ascending order. It also waits for the store to show that nothing is on the move.
    pub async fn until_counts_are(&self, wanted: &[usize]) {
        eventually(async || {
            let mut counts: Vec<_> = self.workers.iter().map(|(it, _)| it.held().len()).collect();
            counts.sort();
            let leases = self.admin().status().await.unwrap().leases;
            let settled = counts == wanted && leases.held == wanted.iter().sum::<usize>();
            settled.then_some(()).ok_or(format!("{counts:?} is not {wanted:?}; {leases:?}"))
        })
        .await
    }

    pub async fn until_policy(&self, fits: impl Fn(&PolicyStatus) -> bool) -> PolicyStatus {
        eventually(async || {
            let policy = self.admin().status().await.unwrap().policy;
            if fits(&policy) { Ok(policy) } else { Err(format!("{policy:?}")) }
        })
        .await
    }

    pub async fn until_set_aside(&self) -> PolicyStatus {
        self.until_policy(|policy| policy.state == PolicyState::SetAside).await
    }
}

/// The binary, run in `folder` with nothing of this process's environment.
pub fn leasehold(folder: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    command
        .current_dir(folder)
        .env_clear()
        .envs(crate::support::site::mutant())
        .env("LEASEHOLD_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"));
    command
}

pub fn policy(folder: impl AsRef<Path>, arguments: &[&str]) -> Ran {
    run(leasehold(folder).arg("policy").args(arguments))
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { code: output.status.code(), out, err }
}

pub struct Ran {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exited(0).out).unwrap()
    }
}
