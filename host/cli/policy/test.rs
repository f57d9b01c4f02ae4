//! `leasehold policy test`.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::{SettingsArg, files};
use crate::cli::output::OutputFormat;
use crate::placement::replay;
use crate::policy::contract::Snapshot;
use crate::policy::{Policy, PolicyFailure, sample_fleets};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The component
    file: PathBuf,
    #[command(flatten)]
    settings: SettingsArg,
}

#[derive(Serialize)]
struct Check {
    name: String,
    /// Empty if it passed.
    faults: Vec<String>,
    /// The last lines that a failed call logged.
    log: Vec<String>,
}

impl Check {
    fn new(name: impl Into<String>, outcome: Result<Vec<String>, PolicyFailure>) -> Self {
        let (faults, log) = match outcome {
            Ok(faults) => (faults, Vec::new()),
            Err(failure) => (vec![failure.cause], failure.log),
        };
        Self { name: name.into(), faults, log }
    }

    fn failed(&self) -> bool {
        !self.faults.is_empty()
    }
}

pub(super) fn run(options: Options, format: OutputFormat) -> Result<()> {
    let checks = check(&*files::compile(&options.file)?, &options.settings.or_defaults())?;
    format.print(&checks, |checks| checks.iter().map(show).collect());
    match checks.iter().filter(|check| check.failed()).count() {
        0 => Ok(()),
        failed => Err(Error::System(format!("{failed} of {} checks failed", checks.len()).into())),
    }
}

fn check(policy: &Policy, settings: &Value) -> Result<Vec<Check>> {
    let mut checks = vec![
        Check::new("passes the checks of an upload", policy.check_upload().map(|_| Vec::new())),
        Check::new("accepts the settings", policy.accepts(settings).map(|()| Vec::new())),
    ];
    if checks[1].failed() {
        return Ok(checks);
    }
    for (name, mut fleet) in sample_fleets::all() {
        fleet.settings = settings.to_string();
        let broken = broken_rules(policy, fleet);
        checks.push(Check::new(format!("keeps the rules in {name}"), broken));
    }
    Ok(checks)
}

/// The second round hands the policy the state that it returned in the first.
fn broken_rules(policy: &Policy, mut fleet: Snapshot) -> Result<Vec<String>, PolicyFailure> {
    for _ in 0..2 {
        let plan = |fleet: &Snapshot| policy.plan(fleet).map(|outcome| outcome.value);
        let dropped = replay(&mut fleet, plan)?.dropped;
        if !dropped.is_empty() {
            let faults = dropped.iter().map(|(why, count)| format!("{count} dropped: {why}"));
            return Ok(faults.collect());
        }
    }
    Ok(Vec::new())
}

fn show(check: &Check) -> String {
    let mut text = format!("{:4}  {}\n", if check.failed() { "FAIL" } else { "ok" }, check.name);
    text.extend(check.faults.iter().map(|fault| format!("        {fault}\n")));
    text.extend(check.log.iter().map(|line| format!("        it logged: {line}\n")));
    text
}
