//! Previewing, shadowing, activating and rolling back policies.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Admin;
use crate::fleet::rows::Settings;
use crate::history::{EventItem, EventKind};
use crate::placement::{DryRun, PlacementState, PolicyContext};
use crate::policy::{Activation, Policy, Preview, Snapshot};
use crate::{Error, Result};

const KEPT_ACTIVATIONS: usize = 100;
/// A preview begins no further round after this long.
const PREVIEW_TIME: Duration = Duration::from_secs(10);

/// One entry of [`Admin::policy_history`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ActivationRecord {
    /// What became active.
    #[serde(flatten)]
    pub policy: Activation,
    /// When, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// Whether it was by a rollback.
    pub rollback: bool,
}

/// Settings are a JSON object, which the component checks. `None` means its defaults.
impl Admin {
    /// What the policy would do to the fleet as it is now, played forward until it settles. This
    /// changes nothing.
    pub async fn preview_policy(&self, policy: &str, settings: Option<Value>) -> Result<Preview> {
        let (activation, policy) = self.load_and_validate(policy, settings).await?;
        let (placement, env) = (self.placement().await?, self.client().env.clone());
        let (seed, at_ms, give_up) = (env.random(), env.wall_ms(), env.now() + PREVIEW_TIME);
        self.run_blocking(move || {
            let dry_run = DryRun::begin(placement, &policy, activation, at_ms)?;
            dry_run.until_settled(seed, || env.now() < give_up)
        })
        .await
    }

    /// Has the leader run a candidate beside the active policy, without acting on its plans.
    /// They appear in [`PolicyStatus::shadow`](super::PolicyStatus::shadow).
    pub async fn shadow_policy(&self, policy: &str, settings: Option<Value>) -> Result<Activation> {
        let (activation, _) = self.load_and_validate(policy, settings).await?;
        self.start_shadowing(&activation).await?;
        Ok(activation)
    }

    pub(super) async fn start_shadowing(&self, candidate: &Activation) -> Result<()> {
        self.store_if_stock(candidate.digest).await?;
        self.set_shadow(Some(candidate)).await
    }

    /// Stops running the candidate.
    pub async fn stop_shadowing(&self) -> Result<()> {
        self.set_shadow(None).await
    }

    /// Activates a policy for the whole fleet, under this leader and every later one.
    pub async fn activate_policy(
        &self,
        policy: &str,
        settings: Option<Value>,
    ) -> Result<Activation> {
        let (activation, _) = self.load_and_validate(policy, settings).await?;
        self.store_if_stock(activation.digest).await?;
        self.set_active(EventKind::Activated, &activation).await?;
        Ok(activation)
    }

    /// Returns to the policy and settings that were active before. A second call undoes the first.
    /// No component is read, so a damaged one cannot block it.
    pub async fn rollback_policy(&self) -> Result<Activation> {
        let previous = self.read_settings().await?.previous.ok_or_else(nothing_to_return_to)?;
        self.set_active(EventKind::RolledBack, &previous).await?;
        Ok(previous)
    }

    /// The last hundred activations and rollbacks, newest first.
    pub async fn policy_history(&self) -> Result<Vec<ActivationRecord>> {
        self.activations(&self.read_settings().await?).await
    }

    /// The fleet as a policy would see it now, to simulate policies on.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let placement = self.placement().await?;
        Ok(Snapshot::of(placement.policy_input(PolicyContext::default()).into_snapshot()))
    }

    pub(super) async fn placement(&self) -> Result<PlacementState> {
        self.fleet_snapshot().await?;
        self.shared.source.placement().await
    }

    pub(super) async fn load_and_validate(
        &self,
        policy: &str,
        settings: Option<Value>,
    ) -> Result<(Activation, Arc<Policy>)> {
        let info = self.policy(policy).await?;
        let policy = self.shared.sandbox.load(self.client(), info.digest).await?;
        let settings = settings.unwrap_or_else(|| serde_json::json!({}));
        let (validator, proposed) = (Arc::clone(&policy), settings.clone());
        let validation = self.run_blocking(move || Ok(validator.accepts(&proposed))).await?;
        validation.map_err(|failure| failure.of_settings(&info.name))?;
        Ok((Activation { name: info.name, digest: info.digest, settings }, policy))
    }

    async fn set_shadow(&self, shadow: Option<&Activation>) -> Result<()> {
        let shadowed = |settings| ready(Ok(Settings { shadow: shadow.cloned(), ..settings }));
        let item =
            |before: &Settings| history_item("shadow policy", before.shadow.as_ref(), shadow);
        self.edit_settings(EventKind::Shadowed, item, shadowed).await
    }

    pub(super) async fn set_active(&self, kind: EventKind, policy: &Activation) -> Result<()> {
        let item = |before: &Settings| history_item("policy", Some(&before.active()), Some(policy));
        let rollback = kind == EventKind::RolledBack;
        self.edit_settings(kind, item, |settings| self.with_active(settings, policy, rollback))
            .await
    }

    async fn with_active(
        &self,
        mut settings: Settings,
        to: &Activation,
        rollback: bool,
    ) -> Result<Settings> {
        let from = settings.active();
        if from != *to {
            let mut history = self.activations(&settings).await?;
            let at_ms = self.client().env.wall_ms();
            history.insert(0, ActivationRecord { policy: to.clone(), at_ms, rollback });
            history.truncate(KEPT_ACTIVATIONS);
            settings.history = Some(self.client().put_document(&history).await?);
            if settings.policy.is_none() {
                self.store_if_stock(from.digest).await?;
            }
            settings.previous = Some(from);
        }
        settings.shadow.take_if(|shadow| shadow == to);
        settings.policy = Some(to.clone());
        Ok(settings)
    }

    async fn activations(&self, settings: &Settings) -> Result<Vec<ActivationRecord>> {
        let Some(digest) = settings.history else { return Ok(Vec::new()) };
        Ok(self.client().get_document(digest).await?.unwrap_or_default())
    }
}

fn history_item(role: &str, from: Option<&Activation>, to: Option<&Activation>) -> EventItem {
    EventItem::of(role).was(from).now(to)
}

pub(super) fn nothing_to_return_to() -> Error {
    Error::Conflict("no other policy has been active, so there is none to return to".into())
}
