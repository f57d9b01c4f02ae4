//! Who is measured, and the little that the trials must do differently for each side.

use std::process::Command;
use std::time::Duration;

use clap::ValueEnum;
use leasehold::kcl::Position;
use leasehold::{Admin, Store};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::beat::await_beat;
use crate::kcl::peer::Launch;
use crate::kcl::peer::kinesis::{kinesis_with, shards};
use crate::kcl::rig::Rig;
use crate::support::emulator::{Endpoint, emulator};
use crate::support::proxy::Proxy;
use crate::worker::{Location, Orders};
use crate::workload::Workload;

/// The interval of a KCL taker's or leader's passes, by default.
const KCL_PASS: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Contender {
    Leasehold,
    KclTaker,
    KclLeader,
    /// With a lease duration of 1.2 s, at which it should cost no more than KCL
    LeaseholdTuned,
    KclTakerTuned,
    KclLeaderTuned,
    LeaseholdSqlite,
}

impl Contender {
    pub const AT_DEFAULTS: [Self; 3] = [Self::Leasehold, Self::KclTaker, Self::KclLeader];
    pub const AT_EQUAL_COST: [Self; 3] =
        [Self::LeaseholdTuned, Self::KclTakerTuned, Self::KclLeaderTuned];

    pub fn title(self) -> &'static str {
        match self {
            Self::Leasehold => "Leasehold",
            Self::KclTaker => "KCL taker",
            Self::KclLeader => "KCL leader",
            Self::LeaseholdTuned => "Leasehold, 1.2 s",
            Self::KclTakerTuned => "KCL taker, tuned",
            Self::KclLeaderTuned => "KCL leader, tuned",
            Self::LeaseholdSqlite => "Leasehold, SQLite",
        }
    }

    pub fn is_leasehold(self) -> bool {
        matches!(self, Self::Leasehold | Self::LeaseholdTuned | Self::LeaseholdSqlite)
    }

    pub fn has_leader(self) -> bool {
        !matches!(self, Self::KclTaker | Self::KclTakerTuned)
    }

    fn is_tuned(self) -> bool {
        Self::AT_EQUAL_COST.contains(&self)
    }

    fn lease_duration(self) -> Duration {
        Duration::from_millis(if self == Self::LeaseholdTuned { 1_200 } else { 10_000 })
    }
}

/// A store that has the leases, and no workers yet.
pub struct Stage {
    pub contender: Contender,
    pub workload: Workload,
    /// Only workers go through it.
    pub proxy: Proxy,
    side: Side,
}

enum Side {
    Leasehold { for_workers: Location, store: Store, admin: Admin, _emulator: Endpoint },
    Kcl { rig: Box<Rig>, kinesis: Endpoint },
}

impl Stage {
    pub async fn new(contender: Contender, workload: Workload) -> Self {
        let (proxy, side) = match contender.is_leasehold() {
            true => Side::leasehold(contender, &workload).await,
            false => Side::kcl(contender, &workload).await,
        };
        Self { contender, workload, proxy, side }
    }

    /// Gives KCL an even start, which could take it an hour to reach. Leasehold needs none.
    pub async fn deal_out(&self, workers: &[String]) {
        let Side::Kcl { rig, .. } = &self.side else { return };
        for (lease, name) in rig.table.leases().await.unwrap().iter().zip(workers.iter().cycle()) {
            rig.table.assign(lease, &name.parse().unwrap()).await.unwrap();
        }
    }

    pub fn worker(&self, name: &str) -> Command {
        let (contender, workload) = (self.contender, self.workload.clone());
        match &self.side {
            Side::Leasehold { for_workers, .. } => {
                let (name, store) = (name.to_owned(), for_workers.clone());
                let orders =
                    Orders { name, store, lease_duration: contender.lease_duration(), workload };
                let mut command = Command::new(std::env::current_exe().unwrap());
                // With no cache, each compiles its policies, as it would in a new container.
                command.env_clear().env("LEASEHOLD_CACHE_DIR", "");
                command.env("AWS_EC2_METADATA_DISABLED", "true");
                command.arg("--worker").arg(serde_json::to_string(&orders).unwrap());
                command
            }
            Side::Kcl { kinesis, .. } => {
                let (dynamodb, kinesis) = (self.proxy.url().to_owned(), kinesis.url.clone());
                let version = if contender.has_leader() { "kcl3" } else { "kcl2" };
                let mut command =
                    Launch { dynamodb, kinesis, version, failover: None }.command(name);
                command.env("POLL_MILLIS", workload.interval().as_millis().to_string());
                command.env("FULL_LOAD_BYTES", workload.full_load_bytes().to_string());
                command.envs(contender.is_tuned().then_some(("TUNED", "yes")));
                command
            }
        }
    }

    pub async fn leader(&self) -> Option<String> {
        match &self.side {
            Side::Leasehold { admin, .. } => {
                Some(admin.status().await.unwrap().leader?.to_string())
            }
            Side::Kcl { rig, .. } => rig.lock_holder().await,
        }
    }

    /// KCL's leader always balances by load, and its takers never do.
    pub async fn balance_by_load(&self, on: bool) {
        let Side::Leasehold { admin, .. } = &self.side else { return };
        let policy = if on { "utilization-aware" } else { "count-based" };
        admin.activate_policy(policy, None).await.unwrap();
    }

    /// On SQLite, no one else can write until the connection is dropped.
    pub fn lock_sqlite(&self) -> Option<rusqlite::Connection> {
        let Side::Leasehold { for_workers: Location::Sqlite(path), .. } = &self.side else {
            return None;
        };
        let database = rusqlite::Connection::open(path).unwrap();
        database.execute_batch("BEGIN IMMEDIATE").unwrap();
        Some(database)
    }

    /// Waits for the moment to lose a worker. `phase`, from 0 to 1, spreads the runs over the timer
    /// that matters most. For Leasehold, 0 is just after the victim's beat, the worst moment.
    pub async fn await_phase(&self, victim: &str, phase: f64) {
        let Side::Leasehold { store, .. } = &self.side else {
            return sleep(KCL_PASS.mul_f64(phase)).await;
        };
        let lease_duration = self.contender.lease_duration();
        timeout(lease_duration, await_beat(store, "default", victim))
            .await
            .expect("the victim beats");
        sleep(lease_duration.mul_f64(phase / 10.0)).await;
    }
}

impl Side {
    async fn leasehold(contender: Contender, workload: &Workload) -> (Proxy, Self) {
        let emulator = emulator();
        let proxy = Proxy::counting(&emulator);
        let [direct, for_workers] = [&emulator.url, proxy.url()].map(|url| match contender {
            Contender::LeaseholdSqlite => Location::Sqlite(workload.hot_list.with_extension("db")),
            _ => Location::DynamoDb(url.to_owned()),
        });
        let store = direct.open().await;
        let admin = Admin::open(store.clone()).await.unwrap();
        admin.add_keys(shards(workload.leases).iter().map(|shard| &shard.id)).await.unwrap();
        (proxy, Self::Leasehold { for_workers, store, admin, _emulator: emulator })
    }

    async fn kcl(contender: Contender, workload: &Workload) -> (Proxy, Self) {
        let rig = Rig::with_side_tables(if contender.has_leader() { "3X" } else { "2X" }).await;
        for shard in shards(workload.leases) {
            rig.table.create(&shard, &Position::TrimHorizon).await.unwrap();
        }
        let workload = workload.clone();
        let kinesis =
            kinesis_with(workload.leases, move |shard| workload.hot().record_bytes(shard));
        (Proxy::counting(&rig.emulator), Self::Kcl { rig: Box::new(rig), kinesis })
    }
}
