//! The row of fleet-wide settings, and the check of the stored format.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::requirements::Requirements;
use crate::Result;
use crate::names::WorkerName;
use crate::policy::Activation;
use crate::store::{
    Change, Client, Condition, Digest, FORMAT, Kind, Row, SETTINGS, Unreadable, refuse_newer_format,
};

/// The only one that 0.1.0 opens.
const FIRST_FORMAT: u64 = 1;

/// What operators have decided for the whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub format: u64,
    pub version: u64,
    /// `None` means [`Activation::standard`].
    #[serde(default, with = "as_text")]
    pub policy: Option<Activation>,
    #[serde(default, with = "as_text")]
    pub previous: Option<Activation>,
    #[serde(default, with = "as_text")]
    pub shadow: Option<Activation>,
    /// A document that lists the latest activations.
    pub history: Option<Digest>,
    /// With how many leases each name held when its drain began.
    #[serde(default)]
    pub drains: BTreeMap<WorkerName, usize>,
    /// The policy may place leases, but not move them.
    #[serde(default)]
    pub frozen: bool,
    /// How many shards texts are hashed to.
    pub shards: Option<NonZeroU32>,
    #[serde(default)]
    pub requirements: Requirements,
    pub replay: Option<ReplayMark>,
}

/// The latest replay, and how far it has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplayMark {
    /// A document with each lease's old and new values.
    pub record: Digest,
    pub stage: ReplayStage,
}

/// Each is stored before it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ReplayStage {
    /// Holders may still checkpoint, so the record's old values are not final.
    Pausing,
    Rewinding,
    /// Leases may be running again, so none may be rewound any more.
    Resuming,
    Done,
}

impl Settings {
    pub const KEY: &str = SETTINGS;

    pub fn from_row(row: Option<&Row>) -> Result<Self, Unreadable> {
        row.map_or_else(|| Ok(Self::default().in_lowest_format()), Row::decode)
    }

    /// The format keeps 0.1.0 out only while it would break a requirement, or delete the record of
    /// an unfinished replay. Otherwise a fleet can be downgraded.
    pub fn in_lowest_format(self) -> Self {
        let is_replaying = self.replay.is_some_and(|it| it.stage != ReplayStage::Done);
        let needs_latest = !self.requirements.is_empty() || is_replaying;
        Self { format: if needs_latest { FORMAT } else { FIRST_FORMAT }, ..self }
    }

    pub fn active(&self) -> Activation {
        self.policy.clone().unwrap_or_else(Activation::standard)
    }

    /// The components that must stay in the store.
    pub fn components(&self) -> impl Iterator<Item = Digest> {
        [&self.policy, &self.previous, &self.shadow].into_iter().flatten().map(|it| it.digest)
    }

    /// Every blob that must stay in the store.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.components().chain(self.history).chain(self.replay.map(|it| it.record))
    }
}

/// Refuses a store in a newer format. If `record` is set, a new store is given its settings.
pub(crate) async fn check_format(client: &Client, record: bool) -> Result<()> {
    let row = client.get(Kind::Control, Settings::KEY).await?;
    refuse_newer_format(row.as_ref())?;
    if record && row.is_none() {
        let change = Change::to(&Settings::default().in_lowest_format());
        client
            .write_idempotent(Kind::Control, Settings::KEY, &Condition::absent(), &change)
            .await?;
    }
    Ok(())
}

/// An activation holds a user's JSON, which a store must not reshape: DynamoDB reads 1.0 back as 1.
mod as_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Activation;

    pub fn serialize<S: Serializer>(value: &Option<Activation>, out: S) -> Result<S::Ok, S::Error> {
        value
            .as_ref()
            .map(serde_json::to_string)
            .transpose()
            .map_err(ser::Error::custom)?
            .serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Activation>, D::Error> {
        let text = Option::<String>::deserialize(input)?;
        text.as_deref().map(serde_json::from_str).transpose().map_err(de::Error::custom)
    }
}
