//! `leasehold lease replay`.

use super::selection::Selection;
use crate::admin::operation::Proposal;
use crate::cli::guard::{Guard, print_dry_run};
use crate::cli::kinesis::StreamAddresses;
use crate::cli::output::{OutputFormat, note, or_dash, table};
use crate::info::ReplayPlan;
use crate::{Admin, Error, Key, Result};

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Options {
    key: Option<Key>,
    /// oldest, latest, a span ago such as 10m, or a time such as 2026-01-31T09:00:00Z
    #[arg(
        long,
        value_name = "WHERE",
        required_unless_present = "undo",
        allow_hyphen_values = true
    )]
    to: Option<String>,
    /// Give the leases of the latest replay their old checkpoints
    #[arg(long, conflicts_with_all = ["to", "key"])]
    undo: bool,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    streams: StreamAddresses,
    #[command(flatten)]
    selection: Selection,
}

pub(super) async fn run(options: Options, admin: &Admin, format: OutputFormat) -> Result<()> {
    let Options { key, to, guard, streams, selection, .. } = options;
    let admin = streams.attach_to(admin);
    let plan = match &to {
        Some(to) => admin.plan_replay(&selection.or_key(key)?.into(), to).await?,
        None if selection.is_given() => {
            return Err(Error::Invalid(
                "--undo is for the whole of the latest replay; leave out the filter".into(),
            ));
        }
        None => admin.plan_undo().await?,
    };
    let proposal = Proposal::to_replay(plan.clone(), to.as_deref());
    guard.check(&proposal)?;
    if guard.dry_run {
        print_dry_run(&proposal, &plan, format, |it| details(it) + "Nothing was changed.");
        return Ok(());
    } else if guard.asks() {
        note(details(&plan).trim_end());
        guard.confirmation.ask(&format!("Pause, rewind and resume {}?", subject(&plan)))?;
    }
    note("Waiting for the holders to let go.");
    let done = admin.replay(&plan).await.inspect_err(|_| {
        note("The replay has not finished, and leases may be paused. Repeat this command to continue it.");
    })?;
    let way_back =
        if options.undo { "" } else { " To go back, use `leasehold lease replay --undo`." };
    format.print(&done, |done| format!("{}Rewound {}.{way_back}", details(done), subject(done)));
    Ok(())
}

fn subject(plan: &ReplayPlan) -> String {
    let count = plan.leases.len();
    format!("{count} {} to {}", if count == 1 { "lease" } else { "leases" }, plan.to)
}

fn details(plan: &ReplayPlan) -> String {
    let rows = plan.leases.iter().map(|lease| {
        let [from, to] = [&lease.from, &lease.to].map(|it| or_dash(it.as_ref()));
        [lease.key.to_string(), from, to, lease.note.clone().unwrap_or_default()]
    });
    let continues = plan.continues.then_some("This continues a replay that had not finished");
    let remarks = plan.warnings.iter().map(String::as_str).chain(continues);
    table(&["KEY", "FROM", "TO", "NOTE"], rows)
        + &String::from_iter(remarks.map(|it| format!("{it}.\n")))
}
