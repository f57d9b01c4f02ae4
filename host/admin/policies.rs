//! Uploading, listing and removing policies.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Admin;
use crate::history::{EventItem, EventKind};
use crate::names::PolicyName;
use crate::policy::{
    Activation, Policy, PolicyFailure, PolicyMetadata, STOCK, identify, reference,
};
use crate::store::{Change, Condition, Digest, Kind};
use crate::{Error, Result};

/// One version of a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PolicyInfo {
    /// The name under which it was uploaded.
    pub name: PolicyName,
    /// The version: the SHA-256 of the component.
    pub digest: Digest,
    /// Counts the uploads under this name. The name alone means the highest.
    pub revision: u64,
    /// Whether it is built into this release.
    #[serde(default)]
    pub stock: bool,
    /// The size of the component.
    pub bytes: u64,
    /// When it was uploaded, in milliseconds since the Unix epoch.
    pub uploaded_at_ms: Option<u64>,
    /// The version that its author gave it.
    pub version: String,
    /// What its author says that it does.
    pub summary: String,
    /// Each of its settings, at its default.
    pub default_settings: serde_json::Value,
}

impl PolicyInfo {
    fn new(name: PolicyName, policy: &Policy, bytes: usize, metadata: PolicyMetadata) -> Self {
        Self {
            name,
            digest: policy.digest,
            revision: 0,
            stock: false,
            bytes: bytes as u64,
            uploaded_at_ms: None,
            version: metadata.description.version,
            summary: metadata.description.summary,
            default_settings: metadata.default_settings,
        }
    }

    fn as_item(&self) -> EventItem {
        EventItem::of(reference(&self.name, self.digest))
    }

    /// The garbage collector parses the digest from this.
    fn row_key(&self) -> String {
        format!("{}@{}", self.name, self.digest)
    }
}

/// Where a method takes a `policy`, that is a name, for its latest upload, or `name@digest`, where
/// the first few digits are enough.
impl Admin {
    /// Checks a component and stores it, without activating it. It must implement a supported
    /// version of the contract, and compile and plan a few sample fleets within the limits.
    pub async fn upload_policy(&self, name: &str, component: Vec<u8>) -> Result<PolicyInfo> {
        self.shared.source.admit(EventKind::Uploaded, &[]).await?;
        let name = PolicyName::new(name)?;
        if STOCK.iter().any(|stock| stock.name == name) {
            return Err(Error::Conflict(format!(
                "{name} is a stock policy; upload under another name"
            )));
        }
        let (env, bytes) = (&self.client().env, component.len());
        let (digest, component) =
            self.run_blocking(move || Ok((identify(&component)?, Arc::new(component)))).await?;
        let policy = self.shared.sandbox.compile_async(env, digest, Arc::clone(&component)).await?;
        let check_upload =
            move || Ok(PolicyInfo::new(name, &policy, bytes, policy.check_upload()?));
        let info = self.run_blocking(check_upload).await?;
        let info = self.store_policy(info, &component).await?;
        self.record(EventKind::Uploaded, 1, vec![info.as_item()]).await;
        Ok(info)
    }

    /// Every version of every policy, by name and then newest first.
    pub async fn policies(&self) -> Result<Vec<PolicyInfo>> {
        self.shared.policies.get(self.read_policies()).await
    }

    /// One version of a policy.
    pub async fn policy(&self, policy: &str) -> Result<PolicyInfo> {
        let versions = self.versions(policy).await?;
        if versions.len() > 1 && policy.contains('@') {
            return Err(Error::Invalid(format!("{policy} is ambiguous; give more digits")));
        }
        Ok(versions[0].clone())
    }

    /// The component, as it was uploaded.
    pub async fn download_policy(&self, policy: &str) -> Result<Vec<u8>> {
        crate::policy::fetch(self.client(), self.policy(policy).await?.digest).await
    }

    /// Removes one version or, given a name alone, all of them. Returns what was removed.
    /// Nothing is removed if any of them is active, previous, shadowing or built in.
    pub async fn remove_policy(&self, policy: &str) -> Result<Vec<PolicyInfo>> {
        let removed = self.removable_versions(policy).await?;
        self.discard(&removed).await?;
        Ok(removed)
    }

    pub(crate) async fn removable_versions(&self, policy: &str) -> Result<Vec<PolicyInfo>> {
        self.shared.source.admit(EventKind::Discarded, &[]).await?;
        let removed = if policy.contains('@') {
            vec![self.policy(policy).await?]
        } else {
            self.versions(policy).await?
        };
        let settings = self.read_settings().await?;
        for info in &removed {
            let is = |role: &Option<Activation>| {
                role.as_ref().is_some_and(|it| it.name == info.name && it.digest == info.digest)
            };
            let obstacle = if is(&settings.policy) {
                "is active; activate another first"
            } else if is(&settings.previous) {
                "is what a rollback would return to; it can go after the next activation"
            } else if is(&settings.shadow) {
                "is the shadow; stop shadowing first"
            } else if info.stock {
                "is built in"
            } else {
                continue;
            };
            let version = reference(&info.name, info.digest);
            return Err(Error::Conflict(format!("{version} {obstacle}")));
        }
        Ok(removed)
    }

    pub(super) async fn discard(&self, removed: &[PolicyInfo]) -> Result<()> {
        for info in removed {
            self.client().delete(Kind::Policies, &info.row_key(), &Condition::default()).await?;
        }
        self.invalidate_caches().await;
        let items = removed.iter().map(PolicyInfo::as_item).collect();
        self.record(EventKind::Discarded, removed.len(), items).await;
        Ok(())
    }

    /// Never empty, and newest first.
    async fn versions(&self, policy: &str) -> Result<Vec<PolicyInfo>> {
        let all = self.read_policies().await?;
        let fits = |it: &&PolicyInfo| is_version(policy, &it.name, it.digest);
        let versions: Vec<_> = all.iter().filter(fits).cloned().collect();
        if versions.is_empty() {
            let mut names: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
            names.dedup();
            let names = names.join(", ");
            return Err(Error::NotFound(format!(
                "there is no policy {policy:?}; upload it, or choose from {names}"
            )));
        }
        Ok(versions)
    }

    async fn read_policies(&self) -> Result<Vec<PolicyInfo>> {
        let mut policies = self.stock_policies().await?;
        for info in self.stored_policies().await? {
            if !policies.iter().any(|known| known.row_key() == info.row_key()) {
                policies.push(info);
            }
        }
        policies.sort_by_key(|it| (it.name.clone(), !it.stock, Reverse(it.revision)));
        Ok(policies)
    }

    async fn stored_policies(&self) -> Result<Vec<PolicyInfo>> {
        let rows = self.client().list_all(Kind::Policies).await?;
        let readable = rows.iter().filter_map(|(key, row)| {
            let unreadable =
                |fault: &_| tracing::warn!(?key, %fault, "a policy's row is unreadable");
            row.decode().inspect_err(unreadable).ok()
        });
        Ok(readable.collect())
    }

    async fn stock_policies(&self) -> Result<Vec<PolicyInfo>> {
        let sandbox = Arc::clone(&self.shared.sandbox);
        self.run_blocking(move || {
            let described = STOCK.iter().map(|stock| {
                let policy = sandbox.compile_known(stock.digest, stock.bytes)?;
                let (name, bytes) = (stock.name.clone(), stock.bytes.len());
                let info = PolicyInfo::new(name, &policy, bytes, policy.metadata()?);
                Ok(PolicyInfo { stock: true, ..info })
            });
            described.collect()
        })
        .await
    }

    /// A worker of another release has other stock policies, and must still run the one activated.
    pub(super) async fn store_if_stock(&self, digest: Digest) -> Result<()> {
        let Some(stock) = STOCK.iter().find(|stock| stock.digest == digest) else { return Ok(()) };
        if self.client().get_blob(digest).await?.is_none() {
            self.store_policy(self.policy(&stock.name).await?, stock.bytes).await?;
        }
        Ok(())
    }

    async fn store_policy(&self, mut info: PolicyInfo, component: &[u8]) -> Result<PolicyInfo> {
        let client = self.client();
        client.put_blob(component).await?;
        let earlier = self.stored_policies().await?.into_iter().filter(|it| it.name == info.name);
        info.revision = match earlier.max_by_key(|it| it.revision) {
            Some(latest) if latest.digest == info.digest => latest.revision,
            latest => latest.map_or(1, |latest| latest.revision.saturating_add(1)),
        };
        info.uploaded_at_ms = Some(client.env.wall_ms());
        let (key, change) = (info.row_key(), Change::to(&info).remove("stock"));
        client.write_idempotent(Kind::Policies, &key, &Condition::default(), &change).await?;
        self.invalidate_caches().await;
        Ok(info)
    }

    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, PolicyFailure> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.client().env.blocking(job).await;
        Ok(outcome.unwrap_or_else(|| Err(PolicyFailure::crashed()))?)
    }
}

/// Whether `policy`, which is a name with or without the first digits of a digest, fits this version.
pub(super) fn is_version(policy: &str, name: &PolicyName, digest: Digest) -> bool {
    let (wanted, digits) = policy.split_once('@').unwrap_or((policy, ""));
    **name == *wanted && digest.to_string().starts_with(&digits.to_lowercase())
}
