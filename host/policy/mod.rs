//! Running WebAssembly policies, and keeping them in the store.

mod borrowed_snapshot;
mod call;
mod compiler;
mod disk_cache;
mod failure_cache;
mod fleet_labels;
mod forked_process;
mod linker;
mod memory_budget;
mod memory_estimate;
mod preview_types;
pub(crate) mod sample_fleets;
mod sandbox;
mod saved_snapshot;
mod stock;
mod upload_checks;
mod wasi_stubs;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::borrowed_snapshot::InputLease;
pub(crate) use self::call::{Policy, PolicyFailure};
pub(crate) use self::fleet_labels::{fleet_labels, label_list, label_map};
pub(crate) use self::linker::identify;
pub use self::preview_types::{Balance, PlannedMove, Preview, Shadowing, WorkerShare};
pub use self::sandbox::Sandbox;
pub use self::saved_snapshot::{SavedLease, SavedWorker, Snapshot};
pub(crate) use self::stock::{STOCK, fallback};
pub(crate) use self::upload_checks::PolicyMetadata;
use crate::names::PolicyName;
use crate::store::{Client, Digest};
use crate::{Error, Result};

#[allow(missing_docs, reason = "it is generated")]
mod bindings {
    wasmtime::component::bindgen!({ path: "wit", world: "policy" });
}

pub use bindings::exports::leasehold::policy::planner as contract;

/// The largest component that may be uploaded.
pub(crate) const MAX_COMPONENT_BYTES: usize = 32 * 1024 * 1024;

/// One version of a policy, with the settings to run it under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Activation {
    /// The name under which it was uploaded.
    pub name: PolicyName,
    /// The version.
    pub digest: Digest,
    /// A JSON object that the component has accepted.
    pub settings: serde_json::Value,
}

impl Activation {
    /// What runs until an operator chooses something else.
    pub(crate) fn standard() -> Self {
        let stock = fallback();
        Self { name: stock.name.clone(), digest: stock.digest, settings: serde_json::json!({}) }
    }
}

impl std::fmt::Display for Activation {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", reference(&self.name, self.digest), self.settings)
    }
}

/// How people name one version of a policy.
pub(crate) fn reference(name: &PolicyName, digest: Digest) -> String {
    format!("{name}@{}", digest.short())
}

/// A component's bytes, from this binary or else from the store.
pub(crate) async fn fetch(client: &Client, digest: Digest) -> Result<Vec<u8>> {
    if let Some(stock) = STOCK.iter().find(|stock| stock.digest == digest) {
        return Ok(stock.bytes.to_vec());
    }
    client.get_blob(digest).await?.ok_or_else(|| {
        let digest = digest.short();
        Error::Conflict(format!(
            "the stored component {digest} is missing or damaged; upload it again"
        ))
    })
}

impl Sandbox {
    /// Fetches a component, and compiles it off the async threads.
    pub(crate) async fn load(
        self: &Arc<Self>,
        client: &Client,
        digest: Digest,
    ) -> Result<Arc<Policy>> {
        self.check_before_fetch(digest)?;
        let component = Arc::new(fetch(client, digest).await?);
        Ok(self.compile_async(&client.env, digest, component).await?)
    }
}
