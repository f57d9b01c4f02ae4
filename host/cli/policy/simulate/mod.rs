//! `leasehold policy simulate`.

mod chart;
mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use self::report::RunResult;
use super::{SettingsArg, files, json};
use crate::cli::options::FleetOptions;
use crate::cli::output::{OutputFormat, note};
use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::policy::contract::{Decision, Snapshot};
use crate::policy::{Policy, STOCK, Sandbox};
use crate::policy_simulator::{CpuReports, Workload, simulate};
use crate::{Error, Result};

/// A trace does not say how many workers ran it.
const LEASES_A_WORKER: usize = 20;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// A component, or the name of a stock policy. The stock policies also run, at their defaults
    #[arg(value_name = "POLICY")]
    file: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArg,
    /// Another policy to run, such as 'utilization-aware={"threshold": 0.1}'. It may be repeated
    #[arg(long, value_name = "POLICY[=JSON]", value_parser = policy_with_settings)]
    compare: Vec<(PathBuf, Value)>,
    /// Run only this built-in workload
    #[arg(long, value_name = "NAME", group = "fleet")]
    workload: Option<String>,
    /// Run on a fleet that `leasehold policy snapshot` saved
    #[arg(long, value_name = "FILE", group = "fleet")]
    snapshot: Option<PathBuf>,
    /// Play a table of loads over time, such as `leasehold policy record` saves
    #[arg(long, value_name = "FILE", group = "fleet")]
    trace: Option<PathBuf>,
    /// How many workers run the trace [default: one for each 20 leases, and at least 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    workers: Option<u32>,
    /// What those workers report as their CPU [default: own]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    cpu: Option<CpuReports>,
    /// How many rounds of three lease durations to play [default: 40, or the whole trace]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Draw balance and moves over time in this SVG file
    #[arg(long, value_name = "FILE", requires = "fleet", value_parser = svg_file)]
    chart: Option<PathBuf>,
}

struct Contender {
    name: String,
    /// It is one of those that always run.
    stock: bool,
    /// `None` makes no moves.
    policy: Option<Arc<Policy>>,
    settings: Value,
}

/// The file is overwritten, so it must not be a trace or a component that was named by mistake.
fn svg_file(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = text.to_lowercase().ends_with(".svg");
    is_svg.then(|| text.into()).ok_or("give a name that ends in .svg")
}

fn policy_with_settings(text: &str) -> Result<(PathBuf, Value), String> {
    let (policy, settings) = text.split_once('=').unwrap_or((text, "{}"));
    Ok((policy.trim().into(), json(settings)?))
}

pub(super) fn run(options: Options, format: OutputFormat, fleet: &FleetOptions) -> Result<()> {
    let timing = Timing::new(fleet.lease_duration.unwrap_or(DEFAULT_LEASE_DURATION), None)?;
    let (workloads, contenders) = (options.workloads(timing.lease)?, options.contenders()?);
    let runs = Vec::from_iter(workloads.iter().flat_map(|workload| {
        contenders.iter().map(|it| it.simulate(workload, options.rounds.unwrap_or(workload.rounds)))
    }));
    let as_text = if options.trace.is_some() { report::over_time } else { report::at_the_end };
    format.print(&runs, |runs| as_text(runs) + &report::faults(runs));
    if let Some(file) = &options.chart {
        files::write(file, chart::draw(&runs)?.as_bytes())?;
    }
    match runs.iter().find(|run| run.error.is_some()) {
        Some(run) => {
            Err(Error::System(format!("{} failed on {}", run.policy, run.workload).into()))
        }
        None => Ok(()),
    }
}

impl Options {
    fn workloads(&self, lease_duration: Duration) -> Result<Vec<Workload>> {
        if let Some(file) = &self.trace {
            return Ok(vec![self.trace_workload(file, lease_duration)?]);
        } else if self.workers.is_some() || self.cpu.is_some() {
            return Err(Error::Invalid("--workers and --cpu apply only with --trace".into()));
        } else if let Some(file) = &self.snapshot {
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

    fn trace_workload(&self, file: &Path, lease_duration: Duration) -> Result<Workload> {
        let trace = files::read_trace(file)?;
        let (leases, rows) = (trace.keys.len(), trace.rows.len());
        let workers = self.workers.unwrap_or((leases / LEASES_A_WORKER).max(2) as u32);
        let workload =
            trace.into_workload(workers, self.cpu.unwrap_or(CpuReports::Own), lease_duration);
        let workload = workload.map_err(|fault| files::unusable_trace(file, &fault))?;
        let rounds = self.rounds.unwrap_or(workload.rounds);
        note(format!("Leases: {leases}. Workers: {workers}. Rounds: {rounds}."));
        if rows > workload.rounds as usize {
            note(
                "Some rows fall between rounds, and are skipped. A shorter --lease-duration plays them.",
            );
        }
        Ok(workload)
    }

    /// Those that were named, then the stock policies with their defaults, and for a trace none.
    fn contenders(&self) -> Result<Vec<Contender>> {
        if self.file.is_none() && self.settings.settings.is_some() {
            return Err(Error::Invalid("name the policy that these settings are for".into()));
        }
        let first = self.file.iter().map(|file| (file.clone(), self.settings.or_defaults()));
        let named = first.chain(self.compare.clone()).map(|(file, it)| Contender::load(&file, it));
        let stock = STOCK.iter().map(|stock| {
            Ok(Contender { stock: true, ..Contender::load(Path::new(&*stock.name), json!({}))? })
        });
        let none = self.trace.iter().map(|_| {
            Ok(Contender {
                name: "no moves".into(),
                stock: false,
                policy: None,
                settings: json!({}),
            })
        });
        named.chain(stock).chain(none).collect()
    }
}

impl Contender {
    fn load(file: &Path, settings: Value) -> Result<Self> {
        let policy = match STOCK.iter().find(|stock| *file == *stock.name) {
            Some(stock) => Sandbox::shared().compile_known(stock.digest, stock.bytes)?,
            None if !file.exists() && file != "-" => {
                let (file, names) = (file.display(), STOCK.iter().map(|it| &it.name).join(" or "));
                return Err(Error::Invalid(format!("{file} is no file, and not {names}")));
            }
            None => files::compile(file)?,
        };
        let name = policy.metadata()?.description.name;
        policy.accepts(&settings).map_err(|refusal| refusal.of_settings(&name))?;
        Ok(Self { name, stock: false, policy: Some(policy), settings })
    }

    fn plan(&self, fleet: &Snapshot) -> Result<Decision, String> {
        match &self.policy {
            Some(policy) => {
                policy.plan(fleet).map(|it| it.value).map_err(|it| it.with_last_log_line())
            }
            None => Ok(Decision { moves: Vec::new(), reasons: Vec::new(), state: Vec::new() }),
        }
    }

    fn simulate(&self, workload: &Workload, rounds: u32) -> RunResult<'_> {
        let Self { name: policy, stock, settings, .. } = self;
        let outcome = simulate(workload, rounds, &settings.to_string(), |fleet| self.plan(fleet));
        let (error, score) = (outcome.as_ref().err().cloned(), outcome.ok());
        RunResult { workload: workload.name, policy, settings, stock: *stock, score, error }
    }
}
