//! `leasehold pool`.

use super::guard::{Guard, report};
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, ago, or_dash, table};
use crate::Result;
use crate::admin::operation::Operation;
use crate::permit::PoolInfo;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the pools of permits
    List,
    /// Show a pool's holders and waiters
    Show { name: String },
    /// Change a pool's size; holders keep their ids, and no id is granted until they have let go
    Resize {
        name: String,
        size: u32,
        /// Grant ids under the new size at once; only for a pool that does not split work by its size
        #[arg(long)]
        overlap: bool,
        #[command(flatten)]
        guard: Guard,
    },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    match command {
        Command::List => format.print(&admin.pools().await?, |pools| list(pools)),
        Command::Show { name } => format.print(&admin.pool(&name).await?, describe),
        Command::Resize { name, size, overlap, guard } => {
            let operation = Operation::Resize { pool: name.clone(), size, overlap };
            if let Some(mut outcome) = guard.make(&admin, operation, format).await? {
                let pool = admin.pool(&name).await?;
                outcome.message = format!("{} {}", outcome.message, resizing(&pool).trim_end());
                report(&outcome, &pool, format);
            }
        }
    }
    Ok(())
}

fn list(pools: &[PoolInfo]) -> String {
    if pools.is_empty() {
        return "There is no pool. `leasehold permit` makes one.".into();
    }
    let rows = pools.iter().map(|pool| {
        let PoolInfo { name, size, resizing_from, holders, waiters, unreadable } = pool;
        let note = (!unreadable.is_empty()).then(|| "some of its rows cannot be read".into());
        let note = note.or(resizing_from.map(|from| format!("resizing from {from}")));
        let [held, waiting] = [holders.len(), waiters.len()].map(|count| count.to_string());
        [name.clone(), or_dash(*size), held, waiting, note.unwrap_or_default()]
    });
    table(&["POOL", "SIZE", "HELD", "WAITING", ""], rows)
}

fn describe(pool: &PoolInfo) -> String {
    let state = |alive, word: &str| if alive { word } else { "silent" }.to_owned();
    let holders = pool.holders.iter().map(|it| {
        let (name, since) = (or_dash(it.name.as_ref()), or_dash(it.taken_at_ms.map(ago)));
        [it.id.to_string(), name, state(it.alive, "holding"), or_dash(it.token), since]
    });
    let waiters = pool.waiters.iter().map(|it| {
        let name = or_dash(it.name.as_ref());
        ["-".into(), name, state(it.alive, "waiting"), "-".into(), ago(it.joined_at_ms)]
    });
    let faults =
        pool.unreadable.iter().map(|it| format!("{} cannot be read: {}\n", it.key, it.fault));
    let claimants = table(&["ID", "CLAIMANT", "STATE", "TOKEN", "SINCE"], holders.chain(waiters));
    [list(std::slice::from_ref(pool)), claimants, resizing(pool) + &String::from_iter(faults)]
        .join("\n")
}

/// What a resizing waits for, if anything.
fn resizing(pool: &PoolInfo) -> String {
    let Some(from) = pool.resizing_from else { return String::new() };
    let holders =
        pool.holders.iter().map(|it| format!("id {} ({})", it.id, or_dash(it.name.as_ref())));
    let unreadable = pool.unreadable.iter().map(|it| format!("the unreadable row {}", it.key));
    format!(
        "The resizing from {from} to {} waits for {}. No id is granted until all are free.\n",
        or_dash(pool.size),
        Vec::from_iter(holders.chain(unreadable)).join(", "),
    )
}
