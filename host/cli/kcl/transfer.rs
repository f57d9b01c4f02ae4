//! `leasehold kcl import` and `export`.

use std::process::ExitCode;

use clap::Subcommand;
use humantime::format_duration;

use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{Format, note, one_line, or_dash, progress_bar, table};
use crate::kcl::LeaseTable;
use crate::kcl::transfer::{Action, Direction, Ends, Look, Plan, Report, Transfer};
use crate::kinesis::Start;
use crate::{Admin, Error, Result};

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Copy keys, checkpoints and lineage from --kcl-table into --store
    ///
    /// Stop both fleets first. No checkpoint moves backwards, and the table is only read.
    Import {
        #[command(flatten)]
        common: Common,
        /// The time that KCL is configured with, for leases that are still at AT_TIMESTAMP
        #[arg(long, env = "LEASEHOLD_KINESIS_START", value_name = "TIME")]
        kinesis_start: Option<Start>,
    },
    /// Copy keys, checkpoints and lineage from --store into --kcl-table
    ///
    /// Stop both fleets first. No checkpoint moves backwards, and the store is only read.
    Export(Common),
}

#[derive(clap::Args)]
struct Common {
    /// The stream of a single-stream table, by its name or its ARN
    ///
    /// A multi-stream table needs this only for the ARN of each stream in another account or region.
    #[arg(long, env = "LEASEHOLD_KINESIS_STREAM", value_name = "NAME|ARN", value_delimiter = ',')]
    kinesis_stream: Vec<String>,
    /// Show all that would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// The two sides, as the flags name them.
struct Places {
    direction: Direction,
    table: String,
    /// Without `--kcl-table`, so that they mean the store.
    fleet: FleetOptions,
}

pub(in crate::cli) async fn run(options: Options, fleet: &FleetOptions) -> Result<ExitCode> {
    let (direction, Common { mut kinesis_stream, dry_run }, start) = match options.command {
        Command::Import { common, kinesis_start } => (Direction::Import, common, kinesis_start),
        Command::Export(common) => (Direction::Export, common, None),
    };
    kinesis_stream.retain(|name| !name.trim().is_empty());
    let places = Places::new(direction, fleet)?;
    let lease_duration = fleet.timing(None)?.lease;
    let (table, admin) = places.open().await?;
    let ends = Ends { table: table.as_ref(), admin: admin.as_ref() };
    let transfer = Transfer::new(direction, &kinesis_stream, start.unwrap_or_default()).await?;

    let first = ends.look().await?;
    transfer.check(&first)?;
    let span = lease_duration.max(first.longest_lease());
    note(format!("Watching both fleets for {}.", format_duration(span)));
    let (look, life) = ends.watch(&first, span).await?;
    let running = life.map(|sign| Error::Conflict(format!("{sign}; stop it, and try again")));
    if let (Some(running), false) = (&running, dry_run) {
        return Err(running.clone());
    }

    let plan = transfer.plan(&look).await?;
    if !dry_run && plan.writes() > 0 {
        places.write(&plan, &look).await?;
        if let Some(sign) = transfer.life_in_source(&look, &ends.look().await?) {
            let remedy = "the copy is already out of date; stop that fleet, and copy again";
            return Err(Error::Conflict(format!("{sign}, so {remedy}")));
        }
    }
    let report = &plan.report;
    options.format.print(report, |_| describe(report, dry_run));
    for refusal in &report.refused {
        note(one_line(&format!("error: {:?} cannot be copied: {}", refusal.key, refusal.reason)));
    }
    running.map_or(Ok(ExitCode::from(u8::from(!report.refused.is_empty()))), Err)
}

impl Places {
    fn new(direction: Direction, fleet: &FleetOptions) -> Result<Self> {
        let mut fleet = fleet.clone();
        let table = fleet.kcl.kcl_table.take().ok_or_else(|| {
            Error::Invalid("no lease table is named; add --kcl-table TABLE".into())
        })?;
        fleet.location()?;
        Ok(Self { direction, table, fleet })
    }

    /// The source must exist. A missing target is left so until there is something to write.
    async fn open(&self) -> Result<(Option<LeaseTable>, Option<Admin>)> {
        let (table, location) =
            (self.fleet.dynamodb_table(&self.table, false)?, self.fleet.location()?);
        let table = match self.direction == Direction::Import || LeaseTable::exists(&table).await? {
            true => Some(LeaseTable::open(table).await?),
            false => None,
        };
        let admin = match self.direction == Direction::Export || location.exists().await? {
            true => Some(Admin::open(self.fleet.open_at(location, false).await?).await?),
            false => None,
        };
        for (is_missing, name) in
            [(table.is_none(), &self.table), (admin.is_none(), &location.to_string())]
        {
            if is_missing {
                note(format!("{name} does not exist yet."));
            }
        }
        Ok((table, admin))
    }

    async fn write(&self, plan: &Plan, look: &Look) -> Result<()> {
        let bar = progress_bar("Copying", plan.writes());
        let progress = |done: usize| {
            bar.inc(done as u64);
            if bar.is_hidden() {
                note(format!("Copied {} of {}.", bar.position(), plan.writes()));
            }
        };
        let written = match self.direction {
            Direction::Import => {
                plan.import(&self.fleet.admin(IfMissing::Create).await?, look, progress).await
            }
            Direction::Export => {
                let table = LeaseTable::open(self.fleet.dynamodb_table(&self.table, true)?).await?;
                plan.export(&table, look, progress).await
            }
        };
        drop(bar);
        written.inspect_err(|_| note("The copy is not whole. Run it again before workers start."))
    }
}

/// A dry run lists every change. Otherwise only what may surprise is listed.
fn describe(report: &Report, dry_run: bool) -> String {
    let rows = report.leases.iter().filter_map(|lease| {
        let word = match lease.action {
            Action::Create if dry_run => "create",
            Action::Advance if dry_run => "advance",
            Action::Ahead => "is ahead",
            _ => return None,
        };
        let now = lease.new.as_ref().or(lease.old.as_ref());
        Some([lease.key.clone(), word.to_owned(), or_dash(lease.old.as_ref()), or_dash(now)])
    });
    let rows = Vec::from_iter(rows);
    let listed = (!rows.is_empty()).then(|| table(&["LEASE", "", "BEFORE", "AFTER"], rows));

    let [created, advanced, same, ahead] =
        [Action::Create, Action::Advance, Action::Same, Action::Ahead].map(|it| report.count(it));
    let changes = match dry_run {
        true => format!("Would create {created} and advance {advanced}"),
        false => format!("Created {created} and advanced {advanced}"),
    };
    let refused = report.refused.len();
    let summary =
        format!("{changes}; {same} the same, {ahead} ahead in the target, {refused} left out.");
    let positions = report.initial_positions.iter().map(|it| {
        format!(
            "Set KCL's initial position for the stream {} to AT_TIMESTAMP {} ({} ms).",
            it.stream, it.time, it.at_ms
        )
    });
    let lines = listed.into_iter().chain([summary]).chain(report.notes.clone()).chain(positions);
    Vec::from_iter(lines).join("\n")
}
