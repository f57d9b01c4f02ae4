//! What KCL's tables have no place for: policies, pins, drains and history. It lives in our store.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::table::CALL_TIMEOUT;
use super::timers::Intervals;
use crate::fleet::rows::{ChangeLog, PolicyHealth, Settings, check_format};
use crate::lease::LeaseRow;
use crate::names::{Incarnation, Key, Labels};
use crate::policy::{Activation, STOCK, Sandbox};
use crate::runtime::{Env, Instant};
use crate::store::{Binary, Change, Client, Condition, Kind, Row, pack, unpack};
use crate::{Error, Result, Store};

const FIRST_POLICY: &str = "utilization-aware";
const LEADER_STATUS: &str = "kcl-leader";
/// The label of a row that only holds the pin, or the request to move, of a lease in a KCL table.
pub(crate) const PLACEHOLDER: &str = "stands-in-for";
/// The change log is only a hint, so the leases are also read once in this many lease durations.
const REREAD: u32 = 6;

#[derive(Clone)]
pub(super) struct MetadataStore {
    store: Store,
    pub client: Client,
    pub intervals: Intervals,
    pub sandbox: Arc<Sandbox>,
    /// If not, the store is in this process's memory.
    pub durable: bool,
}

/// What operators have asked for, as last read.
#[derive(Default)]
pub(super) struct OperatorSettings {
    pub settings: Settings,
    /// A placeholder row for each lease that was ever pinned or asked to move.
    pub leases: BTreeMap<Key, LeaseRow>,
    pub leader_status: Option<LeaderStatus>,
    leases_read: Option<(u64, Instant)>,
}

/// What a leader of ours tells consoles.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LeaderStatus {
    /// As in the lock.
    pub holder: String,
    /// It has the lock, but its predecessor may still be acting.
    pub waiting: bool,
    pub policy: PolicyHealth,
    /// From its audit of the shards.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct LeaderStatusRow {
    #[serde(rename = "bulletin")]
    leader_status: Binary,
}

impl MetadataStore {
    pub async fn open(
        store: Option<Store>,
        env: &Env,
        sandbox: Arc<Sandbox>,
        intervals: Intervals,
    ) -> Result<Self> {
        let (durable, store) = (store.is_some(), store.unwrap_or_else(Store::memory));
        let client = client(&store, env, intervals);
        let metadata = Self { store, client, intervals, sandbox, durable };
        check_format(&metadata.client, false).await?;
        if !metadata.durable {
            metadata.choose_first_policy().await?;
        }
        Ok(metadata)
    }

    /// For another executor, since connections live on the one that first uses them.
    pub async fn reconnect(&self) -> Result<Self> {
        let store = Store { backend: self.store.backend.connect().await?, ..self.store.clone() };
        Ok(Self { client: client(&store, &self.client.env, self.intervals), store, ..self.clone() })
    }

    /// KCL 3 balances by utilization, and a change of leader should not change that unasked.
    pub async fn choose_first_policy(&self) -> Result<()> {
        let settings =
            read_settings(self.client.get(Kind::Control, Settings::KEY).await?.as_ref())?;
        if settings.policy.is_none() {
            let version = settings.version.wrapping_add(1);
            let unchanged = Condition::default().not_at_least("version", version);
            let stock = STOCK.iter().find(|stock| stock.name.as_str() == FIRST_POLICY);
            let policy = stock.map(|it| Activation {
                name: it.name.clone(),
                digest: it.digest,
                ..Activation::standard()
            });
            let change = Change::to(&Settings { version, policy, ..settings });
            self.client.write_idempotent(Kind::Control, Settings::KEY, &unchanged, &change).await?;
        }
        Ok(())
    }

    pub async fn read(&self, known: &mut OperatorSettings) -> Result<()> {
        let (rows, now) = (self.client.list_all(Kind::Control).await?, self.client.env.now());
        known.settings = read_settings(rows.get(Settings::KEY))?;
        let packed = rows.get(LEADER_STATUS).and_then(|row| row.decode::<LeaderStatusRow>().ok());
        known.leader_status = packed.and_then(|it| unpack(&it.leader_status.to_bytes()?));

        let changes = ChangeLog::from_row(rows.get(ChangeLog::KEY)).count;
        let is_current = |(seen, at)| seen == changes && now < at + self.intervals.lease() * REREAD;
        if !known.leases_read.is_some_and(is_current) {
            let rows = self.client.list_all(Kind::Leases).await?;
            let rows =
                rows.iter().filter_map(|(key, row)| Key::new(key).ok().zip(row.decode().ok()));
            (known.leases, known.leases_read) = (rows.collect(), Some((changes, now)));
        }
        Ok(())
    }

    /// The row is paused, so that no worker of our own protocol would ever run it.
    pub async fn ensure_placeholder(&self, key: &Key) -> Result<()> {
        let labels = Labels::from([(PLACEHOLDER.to_owned(), "kcl".to_owned())]);
        let row = LeaseRow::new(Incarnation(self.client.env.random()), Vec::new(), labels);
        let change = Change::to(&LeaseRow { paused: true, ..row });
        self.client.write_idempotent(Kind::Leases, key, &Condition::absent(), &change).await?;
        Ok(())
    }

    /// No take of ours makes a request obsolete here, so the leader clears it.
    pub async fn clear_move_request(&self, key: &Key, row: &mut LeaseRow) -> Result<()> {
        let write = row.operator_write(Change::default().remove("move_request"));
        self.client.write(Kind::Leases, key, &write.condition, &write.change).await?;
        row.move_request = None;
        Ok(())
    }

    pub async fn post(&self, leader_status: &LeaderStatus) -> Result<()> {
        let change =
            Change::to(&LeaderStatusRow { leader_status: Binary::new(&pack(leader_status)) });
        self.client.write(Kind::Control, LEADER_STATUS, &Condition::default(), &change).await?;
        Ok(())
    }
}

fn client(store: &Store, env: &Env, intervals: Intervals) -> Client {
    let timeout = intervals.timing.call_timeout().max(CALL_TIMEOUT);
    Client::new(store.backend.clone(), &store.app, env.clone(), timeout)
}

fn read_settings(row: Option<&Row>) -> Result<Settings> {
    Settings::from_row(row).map_err(|fault| {
        Error::StoreUnusable(format!("the fleet's settings cannot be read: {fault}").into())
    })
}
