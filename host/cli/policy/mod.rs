//! `leasehold policy`.

mod files;
mod new;
mod record;
mod show;
mod simulate;
mod test;
mod trace_writer;

use std::path::PathBuf;

use serde_json::Value;

use super::guard::Guard;
use super::options::{FleetOptions, IfMissing};
use super::output::OutputFormat;
use crate::admin::operation::Operation;
use crate::{Admin, Error, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write a small Rust or Python project that is a working policy
    New(new::Options),
    /// Check a component against the contract, with no fleet
    Test(test::Options),
    /// Compare policies on simulated fleets, on a saved one, or on a trace of loads
    Simulate(simulate::Options),
    #[command(flatten)]
    Fleet(FleetCommand),
}

#[derive(clap::Subcommand)]
pub(super) enum FleetCommand {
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
    Show(PolicyArg),
    /// Save a policy's component to a file
    Download {
        #[command(flatten)]
        arg: PolicyArg,
        file: PathBuf,
    },
    /// Remove one version of a policy or, given a name alone, all of them
    Remove {
        #[command(flatten)]
        arg: PolicyArg,
        #[command(flatten)]
        guard: Guard,
    },
    /// Show what a policy would do to the fleet until it settles, and change nothing
    Preview(PolicyWithSettings),
    /// Run a candidate beside the active policy or, with no arguments, show what it would have done
    Shadow {
        /// A name, or NAME@DIGEST
        policy: Option<String>,
        #[command(flatten)]
        settings: SettingsArg,
        /// Stop running it
        #[arg(long, conflicts_with_all = ["policy", "settings"])]
        stop: bool,
        #[command(flatten)]
        guard: Guard,
    },
    /// Put a policy in charge of the whole fleet
    Activate {
        #[command(flatten)]
        choice: PolicyWithSettings,
        #[command(flatten)]
        guard: Guard,
    },
    /// Return to the policy and settings that were active before
    Rollback {
        /// The policy that you expect to return to, which makes the command safe to repeat
        policy: Option<String>,
        #[command(flatten)]
        settings: SettingsArg,
        #[command(flatten)]
        guard: Guard,
    },
    /// List the latest activations
    History,
    /// Save the fleet as a policy sees it, for `leasehold policy simulate --snapshot`
    Snapshot { file: PathBuf },
    /// Save each lease's load over time, for `leasehold policy simulate --trace`
    Record(record::Options),
}

#[derive(clap::Args)]
pub(super) struct PolicyArg {
    /// A name, for its latest upload, or NAME@DIGEST; the first few digits are enough
    policy: String,
}

#[derive(clap::Args)]
pub(super) struct SettingsArg {
    /// The policy's settings, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = json)]
    settings: Option<Value>,
}

impl SettingsArg {
    fn or_defaults(&self) -> Value {
        self.settings.clone().unwrap_or_else(|| serde_json::json!({}))
    }
}

#[derive(clap::Args)]
pub(super) struct PolicyWithSettings {
    #[command(flatten)]
    arg: PolicyArg,
    #[command(flatten)]
    settings: SettingsArg,
}

fn json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"{error}; write JSON, such as '{{"threshold": 0.1}}'"#))
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    match command {
        Command::New(command) => new::run(command, format),
        Command::Test(command) => test::run(command, format),
        Command::Simulate(command) => simulate::run(command, format, fleet),
        Command::Fleet(command) => {
            run_on_fleet(command, &fleet.admin(IfMissing::Refuse).await?, format).await
        }
    }
}

async fn run_on_fleet(command: FleetCommand, admin: &Admin, format: OutputFormat) -> Result<()> {
    use FleetCommand::*;
    let active = async |_: &_| Ok(admin.read_settings().await?.active());
    match command {
        Upload { name, file } => {
            let component = files::read_component(&file)?;
            format.print(&admin.upload_policy(&name, component).await?, show::uploaded);
        }
        List => {
            let status = admin.status().await?.policy;
            format.print(&admin.policies().await?, |policies| show::list(policies, &status));
        }
        Show(arg) => format.print(&admin.policy(&arg.policy).await?, show::describe),
        Download { arg, file } => files::write(&file, &admin.download_policy(&arg.policy).await?)?,
        Remove { arg, guard } => {
            let removed = admin.removable_versions(&arg.policy).await?;
            let operation = Operation::RemovePolicy { policy: arg.policy };
            guard.perform(admin, operation, format, async |_| Ok(removed)).await?
        }
        Preview(PolicyWithSettings { arg, settings }) => {
            let preview = admin.preview_policy(&arg.policy, settings.settings).await?;
            format.print(&preview, show::preview);
        }
        Shadow { stop: true, guard, .. } => {
            guard.perform(admin, Operation::StopShadowing {}, format, async |_| Ok(())).await?
        }
        Shadow { policy: Some(policy), settings: SettingsArg { settings }, guard, .. } => {
            let shadow = async |_: &_| Ok(admin.read_settings().await?.shadow);
            guard.perform(admin, Operation::Shadow { policy, settings }, format, shadow).await?
        }
        Shadow { settings: SettingsArg { settings: Some(_) }, .. } => {
            return Err(Error::Invalid("name the policy that these settings are for".into()));
        }
        Shadow { .. } => {
            format.print(&admin.status().await?.policy.shadow, |it| show::shadow(it.as_ref()))
        }
        Activate { choice: PolicyWithSettings { arg, settings }, guard } => {
            let operation = Operation::Activate { policy: arg.policy, settings: settings.settings };
            guard.perform(admin, operation, format, active).await?
        }
        Rollback { policy, settings: SettingsArg { settings }, guard } => {
            guard.perform(admin, Operation::RollBack { policy, settings }, format, active).await?
        }
        Record(options) => record::run(options, admin, format).await?,
        History => format.print(&admin.policy_history().await?, |it| show::history(it)),
        Snapshot { file } => {
            let json = serde_json::to_vec_pretty(&admin.snapshot().await?);
            files::write(&file, &json.expect("it is plain data"))?
        }
    }
    Ok(())
}
