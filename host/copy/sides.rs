//! Reading both sides, and checking that they can be copied and that neither is in use.

use std::time::Duration;

use super::settings;
use super::snapshot::Snapshot;
use crate::idle_check::watch;
use crate::runtime::Env;
use crate::store::{Client, Kind, Store};
use crate::{Error, Result};

/// Retries last in proportion to this, and a provisioned table may throttle for some seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn client(role: &'static str, store: Store) -> Client {
    Client::new(store.backend, &store.app, Env::on_current_runtime(), CALL_TIMEOUT).with_role(role)
}

#[derive(Clone, Copy)]
pub(crate) struct Sides<'a> {
    pub source: &'a Client,
    /// `None` if it has yet to be created.
    pub target: Option<&'a Client>,
}

pub(crate) struct Snapshots {
    pub(super) source: Snapshot,
    pub(super) target: Snapshot,
}

impl Sides<'_> {
    /// Fails with the errors that need no watch to find.
    pub async fn read(self) -> Result<Snapshots> {
        let source = Snapshot::read(self.source).await?;
        let target = match self.target {
            Some(client) => Snapshot::read(client).await?,
            None => Snapshot::default(),
        };
        let seen = Snapshots { source, target };
        seen.check().map(|()| seen)
    }

    /// Watches both sides for `span`, and returns any evidence that one has been used since `seen`.
    pub async fn watch(self, seen: &Snapshots, span: Duration) -> Result<Option<String>> {
        let beats = || async { Ok(((), self.find(seen, Snapshot::beat_since).await?)) };
        match watch(&self.source.env, span, beats).await? {
            ((), None) => self.find(seen, Snapshot::change_since).await,
            ((), evidence) => Ok(evidence),
        }
    }

    async fn find(
        self,
        seen: &Snapshots,
        evidence: impl AsyncFn(&Snapshot, &Client) -> Result<Option<String>>,
    ) -> Result<Option<String>> {
        let sides =
            [("source", &seen.source, Some(self.source)), ("target", &seen.target, self.target)];
        for (side, snapshot, client) in sides {
            if let Some(client) = client
                && let Some(evidence) = evidence(snapshot, client).await?
            {
                return Ok(Some(format!("the {side}'s fleet is running: {evidence}")));
            }
        }
        Ok(None)
    }
}

impl Snapshots {
    pub fn longest_lease(&self) -> Duration {
        self.source.longest_lease().max(self.target.longest_lease())
    }

    fn check(&self) -> Result<()> {
        let Self { source, target } = self;
        if let Some(origin) = settings::incomplete_copy_from(source) {
            return Err(Error::Conflict(format!(
                "the source holds an incomplete copy of {origin}; run that copy again first"
            )));
        }
        let settings = settings::decode("source", source)?;
        settings::decode("target", target)?;
        let kinds = [Kind::Leases, Kind::Permits, Kind::Pools, Kind::Policies];
        let has_rows = kinds.into_iter().any(|kind| !source.rows(kind).is_empty());
        if !has_rows && settings.version == 0 && source.floor() == 0 {
            let fault = "the source has no keys, pools, policies or settings under this \
                         application; check --store and --app";
            return Err(Error::NotFound(fault.into()));
        }
        // A copy always leaves its mark in the target, so these rows cannot come from one.
        if source.has_same_rows(target) {
            let fault = "the source and the target hold the very same rows, so they are one store \
                         under two names, or one is a backup of the other; check --to";
            return Err(Error::Invalid(fault.into()));
        }
        Ok(())
    }
}
