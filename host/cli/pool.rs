//! `leasehold pool`.

use super::options::{FleetOptions, IfMissing};
use super::output::{Format, ago, or_dash, table};
use crate::Result;
use crate::permit::PoolInfo;

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the pools of permits
    List,
    /// Show a pool's holders and waiters
    Show { name: String },
    /// Change a pool's size; holders keep their ids, and new claimants must name the new size
    Resize { name: String, size: u32 },
}

pub(super) async fn run(Options { command, format }: Options, fleet: &FleetOptions) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    match command {
        Command::List => format.print(&admin.pools().await?, |pools| list(pools)),
        Command::Show { name } => format.print(&admin.pool(&name).await?, one),
        Command::Resize { name, size } => {
            admin.resize_pool(&name, size).await?;
            format
                .print(&admin.pool(&name).await?, |_| format!("The size of {name} is now {size}."));
        }
    }
    Ok(())
}

fn list(pools: &[PoolInfo]) -> String {
    if pools.is_empty() {
        return "There is no pool. `leasehold permit` makes one.".into();
    }
    let rows = pools.iter().map(|PoolInfo { name, size, holders, waiters, unreadable }| {
        let note = (!unreadable.is_empty()).then(|| "some of its rows cannot be read".into());
        let [held, waiting] = [holders.len(), waiters.len()].map(|count| count.to_string());
        [name.clone(), or_dash(*size), held, waiting, note.unwrap_or_default()]
    });
    table(&["POOL", "SIZE", "HELD", "WAITING", ""], rows)
}

fn one(pool: &PoolInfo) -> String {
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
    [list(std::slice::from_ref(pool)), claimants, faults.collect()].join("\n")
}
