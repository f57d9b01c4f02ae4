//! `leasehold policy`.

mod files;
mod new;
mod show;
mod simulate;
mod test;

use std::path::PathBuf;

use serde_json::Value;

use super::input::Consent;
use super::options::{FleetOptions, IfMissing};
use super::output::Format;
use crate::{Admin, Error, Result};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a small Rust project that is a working policy
    New(new::Options),
    /// Check a component against the contract, with no fleet
    Test(test::Options),
    /// Run a component beside the stock policies on make-believe fleets, or on a saved one
    Simulate(simulate::Options),
    #[command(flatten)]
    OnFleet(OnFleet),
}

#[derive(clap::Subcommand)]
enum OnFleet {
    /// Check a component and store it, without activating it
    Upload {
        /// What to call it: letters, digits, '-', '_' and '.'
        name: String,
        /// The component
        file: PathBuf,
    },
    /// List every version of every policy
    List,
    /// Show one policy with its default settings
    #[command(alias = "inspect")]
    Show(Named),
    /// Save a policy's component to a file
    Download {
        #[command(flatten)]
        named: Named,
        file: PathBuf,
    },
    /// Remove one version of a policy or, given a name alone, all of them
    Remove {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show what a policy would do to the fleet now, and change nothing
    Preview(Choice),
    /// Run a candidate beside the active policy or, with no arguments, show what it would have done
    Shadow {
        /// A name, or NAME@DIGEST
        policy: Option<String>,
        #[command(flatten)]
        settings: Settings,
        /// Stop running it
        #[arg(long, conflicts_with_all = ["policy", "settings"])]
        stop: bool,
    },
    /// Put a policy in charge of the whole fleet
    Activate(Choice),
    /// Return to the policy and settings that were active before
    Rollback,
    /// List the latest activations
    History,
    /// Save the fleet as a policy sees it, for `leasehold policy simulate --snapshot`
    Snapshot { file: PathBuf },
}

#[derive(clap::Args)]
struct Named {
    /// A name, for its latest upload, or NAME@DIGEST; the first few digits are enough
    policy: String,
}

#[derive(clap::Args)]
#[group(skip)]
struct Settings {
    /// The policy's settings, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = json)]
    settings: Option<Value>,
}

impl Settings {
    fn or_defaults(&self) -> Value {
        self.settings.clone().unwrap_or_else(|| serde_json::json!({}))
    }
}

#[derive(clap::Args)]
struct Choice {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    settings: Settings,
}

fn json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"{error}; write JSON, such as '{{"threshold": 0.1}}'"#))
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    match options.command {
        Command::New(command) => new::run(command, options.format),
        Command::Test(command) => test::run(command, options.format),
        Command::Simulate(command) => simulate::run(command, options.format),
        Command::OnFleet(command) => {
            on_fleet(command, &fleet.admin(IfMissing::Refuse).await?, options.format).await
        }
    }
}

async fn on_fleet(command: OnFleet, admin: &Admin, format: Format) -> Result<()> {
    match command {
        OnFleet::Upload { name, file } => {
            let component = files::read_component(&file)?;
            format.print(&admin.upload_policy(&name, component).await?, show::uploaded);
        }
        OnFleet::List => {
            let status = admin.status().await?.policy;
            format.print(&admin.policies().await?, |policies| show::list(policies, &status));
        }
        OnFleet::Show(named) => format.print(&admin.policy(&named.policy).await?, show::one),
        OnFleet::Download { named, file } => {
            files::write(&file, &admin.download_policy(&named.policy).await?)?
        }
        OnFleet::Remove { named, consent } => {
            consent.ask(&format!("Remove the policy {}?", named.policy))?;
            format.print(&admin.remove_policy(&named.policy).await?, |it| show::removed(it))
        }
        OnFleet::Preview(Choice { named, settings }) => {
            format.print(
                &admin.preview_policy(&named.policy, settings.settings).await?,
                show::preview,
            );
        }
        OnFleet::Shadow { stop: true, .. } => {
            admin.stop_shadowing().await?;
            format.print(&Value::Null, |_| show::shadow(None));
        }
        OnFleet::Shadow { policy: Some(policy), settings, .. } => {
            let shadow = admin.shadow_policy(&policy, settings.settings).await?;
            format.print(&shadow, |it| {
                show::became(it, "shadowing; `leasehold policy shadow` shows its plans")
            });
        }
        OnFleet::Shadow { settings: Settings { settings: Some(_) }, .. } => {
            return Err(Error::Invalid("name the policy that these settings are for".into()));
        }
        OnFleet::Shadow { .. } => {
            format.print(&admin.status().await?.policy.shadow, |it| show::shadow(it.as_ref()))
        }
        OnFleet::Activate(Choice { named, settings }) => {
            let active = admin.activate_policy(&named.policy, settings.settings).await?;
            format.print(&active, |it| show::became(it, "active"));
        }
        OnFleet::Rollback => {
            format.print(&admin.rollback_policy().await?, |it| show::became(it, "active again"))
        }
        OnFleet::History => format.print(&admin.policy_history().await?, |it| show::history(it)),
        OnFleet::Snapshot { file } => {
            let json = serde_json::to_vec_pretty(&admin.snapshot().await?);
            files::write(&file, &json.expect("it is plain data"))?
        }
    }
    Ok(())
}
