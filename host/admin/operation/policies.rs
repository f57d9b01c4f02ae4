//! Proposals to activate, shadow, roll back and remove policies.

use serde_json::Value;

use super::Proposal;
use crate::admin::Admin;
use crate::admin::activation::nothing_to_return_to;
use crate::admin::policies::is_version;
use crate::history::EventKind;
use crate::policy::{Activation, reference};
use crate::{Error, Result};

impl Admin {
    pub(super) async fn propose_activate(
        &self,
        policy: &str,
        settings: Option<Value>,
    ) -> Result<Proposal> {
        let (to, _) = self.load_and_validate(policy, settings).await?;
        let from = self.read_settings().await?.active();
        let question = format!("Put {} in charge of the whole fleet?", to.name);
        Ok(Proposal::to_swap(question, EventKind::Activated, &from, to))
    }

    pub(super) async fn propose_rollback(
        &self,
        policy: Option<String>,
        settings: Option<Value>,
    ) -> Result<Proposal> {
        let stored = self.read_settings().await?;
        let from = stored.active();
        let to = rollback_target(&from, stored.previous, policy.as_deref(), settings.as_ref())?;
        let question = format!("Return the whole fleet to {}?", to.name);
        Ok(Proposal::to_swap(question, EventKind::RolledBack, &from, to))
    }

    pub(super) async fn propose_shadow(
        &self,
        policy: &str,
        settings: Option<Value>,
    ) -> Result<Proposal> {
        let (to, _) = self.load_and_validate(policy, settings).await?;
        let from = self.read_settings().await?.shadow;
        let details = [from.map(|it| format!("From: {it}")), Some(format!("To:   {to}"))];
        let question = format!("Run {} beside the active policy?", to.name);
        let proposal = Proposal::new(question, async move |admin| {
            admin.start_shadowing(&to).await?;
            let version = reference(&to.name, to.digest);
            Ok(match admin.status().await?.leader {
                Some(_) => format!("{version} is now shadowing."),
                None => format!("{version} is the shadow, but no leader is there to run it."),
            })
        });
        Ok(proposal
            .details(details.into_iter().flatten())
            .or_unchanged("it was the shadow already, with those settings"))
    }

    pub(super) async fn propose_policy_removal(&self, policy: &str) -> Result<Proposal> {
        let versions = self.removable_versions(policy).await?;
        let names = Vec::from_iter(versions.iter().map(|it| reference(&it.name, it.digest)));
        let names = names.join(", ");
        let proposal = Proposal::new(format!("Remove the policy {names}?"), async move |admin| {
            admin.discard(&versions).await?;
            Ok(format!("Removed {names}."))
        });
        Ok(proposal.needs_consent(true))
    }
}

impl Proposal {
    fn to_swap(question: String, kind: EventKind, from: &Activation, to: Activation) -> Self {
        let details = [format!("From: {from}"), format!("To:   {to}")];
        let (version, is_active) = (reference(&to.name, to.digest), *from == to);
        let needless = format!("{version} is active already, with those settings");
        let proposal = Self::new(question, async move |admin| {
            if kind == EventKind::Activated {
                admin.store_if_stock(to.digest).await?;
            }
            admin.set_active(kind, &to).await?;
            let again = if kind == EventKind::RolledBack { " again" } else { "" };
            Ok(format!("{version} is now active{again}."))
        });
        proposal.details(details).needless_if(is_active, needless)
    }

    pub(super) fn to_stop_shadowing() -> Self {
        let proposal = Self::new("Stop shadowing?", async |admin| {
            admin.stop_shadowing().await?;
            Ok("No policy is shadowing.".to_owned())
        });
        proposal.or_unchanged("no policy was shadowing")
    }
}

/// A target that is named may be the active policy, so that a second request changes nothing.
fn rollback_target(
    active: &Activation,
    previous: Option<Activation>,
    policy: Option<&str>,
    settings: Option<&Value>,
) -> Result<Activation> {
    let is_named = |it: &Activation| {
        policy.is_none_or(|policy| is_version(policy, &it.name, it.digest))
            && settings.is_none_or(|settings| *settings == it.settings)
    };
    let is_active = (policy.is_some() || settings.is_some()) && is_named(active);
    match previous {
        Some(previous) if is_active && is_named(&previous) => Err(Error::Invalid(format!(
            "that names both the active {active} and the previous {previous}; give the version or \
             the settings too"
        ))),
        _ if is_active => Ok(active.clone()),
        Some(previous) if is_named(&previous) => Ok(previous),
        Some(previous) => Err(Error::Conflict(format!(
            "the policy has been swapped since, and a rollback would now return to {previous}"
        ))),
        None => Err(nothing_to_return_to()),
    }
}
