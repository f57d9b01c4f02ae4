//! The leader's lock, in the format of dynamodb-lock-client. Its values are all strings.

use std::time::Duration;

use super::item::from_text;
use super::{Item, ItemUpdate, Malformed, text};
use crate::runtime::{Env, drift, millis};

const HOLDER: &str = "ownerName";
const DURATION: &str = "leaseDuration";
const VERSION: &str = "recordVersionNumber";
const RELEASED: &str = "isReleased";
/// The first three groups of a UUID.
const PREFIX_LENGTH: usize = 18;

/// The prefix of a holder that preempts, so that two such holders do not preempt each other.
pub(crate) const PREEMPTING: &str = "leasehold-lead/";

pub(crate) fn is_preempting(holder: &str) -> bool {
    holder.starts_with(PREEMPTING)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lock {
    pub holder: String,
    /// How long its holder trusts it after a heartbeat.
    pub duration: Duration,
    pub version: String,
    pub released: bool,
}

impl Lock {
    pub const KEY: &str = "Leader";
    pub const ENTITY: &str = "LEADER";

    /// By another's clock, allowing for drift.
    pub fn trusted_for(&self) -> Duration {
        self.duration + drift(self.duration)
    }

    pub fn read(item: &Item) -> Result<Self, Malformed> {
        Ok(Self {
            holder: item.required(HOLDER, from_text)?,
            duration: Duration::from_millis(item.required(DURATION, from_text)?),
            version: item.required(VERSION, from_text)?,
            released: item.has(RELEASED),
        })
    }
}

/// One holding of the lock. All its versions share a prefix, so it knows its row after a lost reply.
pub(crate) struct LockOwner {
    holder: String,
    prefix: String,
    env: Env,
}

impl LockOwner {
    pub fn new(holder: &str, env: &Env) -> Self {
        Self {
            holder: holder.to_owned(),
            prefix: random_uuid(env)[..PREFIX_LENGTH].into(),
            env: env.clone(),
        }
    }

    pub fn acquisition(&self, seen: Option<&Lock>, duration: Duration) -> ItemUpdate {
        let unchanged = ItemUpdate::default().expect(VERSION, seen.map(|lock| text(&lock.version)));
        self.stamp(unchanged, duration).set(HOLDER, text(&self.holder)).set(RELEASED, None)
    }

    pub fn heartbeat(&self, duration: Duration) -> ItemUpdate {
        self.stamp(self.is_held(), duration)
    }

    pub fn is_held(&self) -> ItemUpdate {
        ItemUpdate::default()
            .expect(HOLDER, text(&self.holder))
            .expect_prefix(VERSION, &self.prefix)
    }

    fn stamp(&self, write: ItemUpdate, duration: Duration) -> ItemUpdate {
        let version = format!("{}{}", self.prefix, &random_uuid(&self.env)[PREFIX_LENGTH..]);
        write.set(VERSION, text(version)).set(DURATION, text(millis(duration)))
    }
}

fn random_uuid(env: &Env) -> String {
    let bits = u128::from(env.random()) << 64 | u128::from(env.random());
    uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid().to_string()
}
