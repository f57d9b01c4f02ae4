//! `leasehold policy simulate`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::{SettingsArg, files};
use crate::cli::output::{OutputFormat, or_dash, table};
use crate::policy::{Policy, STOCK, Sandbox};
use crate::policy_simulator::{Score, Workload, simulate};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The component
    file: PathBuf,
    #[command(flatten)]
    settings: SettingsArg,
    /// Run only this built-in workload
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Run on a fleet that `leasehold policy snapshot` saved
    #[arg(long, value_name = "FILE", conflicts_with = "workload")]
    snapshot: Option<PathBuf>,
    /// How many rounds of 30 s to simulate
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

struct NamedPolicy {
    name: String,
    stock: bool,
    policy: Arc<Policy>,
    settings: String,
}

#[derive(Serialize)]
struct RunResult<'a> {
    workload: &'a str,
    policy: &'a str,
    stock: bool,
    #[serde(flatten)]
    score: Option<Score>,
    error: Option<String>,
}

pub(super) fn run(options: Options, format: OutputFormat) -> Result<()> {
    let (workloads, policies) = (options.workloads()?, options.policies()?);
    let runs: Vec<_> = (workloads.iter())
        .flat_map(|workload| policies.iter().map(|it| it.simulate(workload, options.rounds)))
        .collect();
    format.print(&runs, |runs| show(runs));
    match runs.iter().find(|run| run.error.is_some()) {
        Some(run) => {
            Err(Error::System(format!("{} failed on {}", run.policy, run.workload).into()))
        }
        None => Ok(()),
    }
}

impl Options {
    fn workloads(&self) -> Result<Vec<Workload>> {
        if let Some(file) = &self.snapshot {
            return Ok(vec![files::read_snapshot(file)?]);
        }
        let mut workloads = Workload::built_in();
        let Some(wanted) = &self.workload else { return Ok(workloads) };
        let names = workloads.iter().map(|it| it.name).collect::<Vec<_>>().join(", ");
        workloads.retain(|it| it.name == wanted);
        if workloads.is_empty() {
            return Err(Error::Invalid(format!("there is no workload {wanted:?}; try {names}")));
        }
        Ok(workloads)
    }

    /// The candidate, and then the stock policies with their defaults.
    fn policies(&self) -> Result<Vec<NamedPolicy>> {
        let (policy, settings) = (files::compile(&self.file)?, self.settings.or_defaults());
        let name = policy.metadata()?.description.name;
        policy.accepts(&settings).map_err(|refusal| refusal.of_settings(&name))?;
        let mut all =
            vec![NamedPolicy { name, stock: false, policy, settings: settings.to_string() }];
        for stock in STOCK.iter() {
            let policy = Sandbox::shared().compile_known(stock.digest, stock.bytes)?;
            let name = stock.name.to_string();
            all.push(NamedPolicy { name, stock: true, policy, settings: "{}".into() });
        }
        Ok(all)
    }
}

impl NamedPolicy {
    fn simulate(&self, workload: &Workload, rounds: u32) -> RunResult<'_> {
        let outcome = simulate(workload, rounds, &self.settings, |fleet| {
            self.policy
                .plan(fleet)
                .map(|outcome| outcome.value)
                .map_err(|it| it.with_last_log_line())
        });
        let (error, score) = (outcome.as_ref().err().cloned(), outcome.ok());
        RunResult { workload: workload.name, policy: &self.name, stock: self.stock, score, error }
    }
}

fn show(runs: &[RunResult]) -> String {
    let rows = runs.iter().map(|run| {
        let score = run.score.as_ref();
        let ratio = |of: fn(&Score) -> Option<f64>| score.and_then(of).map(|it| format!("{it:.2}"));
        [
            if run.stock { String::new() } else { run.workload.into() },
            if run.stock { format!("{} (stock)", run.policy) } else { run.policy.into() },
            or_dash(ratio(|it| it.count_ratio)),
            or_dash(ratio(|it| it.load_ratio)),
            or_dash(ratio(|it| it.cpu_ratio)),
            or_dash(score.map(|it| it.moves)),
            or_dash(score.map(|it| it.most_moves_of_a_lease)),
            or_dash(score.map(|it| format!("{:.1} ms", it.slowest_call_ms))),
        ]
    });
    let header = ["WORKLOAD", "POLICY", "COUNT", "LOAD", "CPU", "MOVES", "MOST", "SLOWEST CALL"];
    let mut text = table(&header, rows);
    text += "\nCOUNT, LOAD and CPU are the busiest worker against the mean at the end, so 1.00 is even.\n\
             MOST is the largest number of moves of any one lease.\n";
    for RunResult { workload, policy, score, error, .. } in runs {
        let dropped = score.iter().flat_map(|score| &score.dropped);
        let dropped = dropped.map(|(why, count)| format!("{count} dropped: {why}"));
        text.extend(
            dropped.chain(error.clone()).map(|it| format!("{policy} on {workload}: {it}\n")),
        );
    }
    text
}
