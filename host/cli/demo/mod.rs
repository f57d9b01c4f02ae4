//! `leasehold demo`: real worker processes with simulated load, and requests through a router.

mod heat;
mod processes;
mod traffic;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::processes::Processes;
use super::options::{FleetOptions, IfMissing};
use super::output::print_line;
use super::{cannot, serve};
use crate::Result;
use crate::console::{Demo, DemoTraffic};
use crate::store::open::Location;
use crate::supervisor::Signals;

/// Short, so that a failover is quick to watch.
const LEASE_DURATION: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Options {
    /// How many worker processes to start
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(..=processes::MAX_WORKERS as i64))]
    workers: u32,

    /// How many leases they share
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(..=100_000))]
    leases: u32,

    #[command(flatten)]
    server: serve::Options,

    /// Be one more worker of a demo that is already running
    #[arg(long, conflicts_with_all = ["workers", "leases"])]
    join: bool,

    /// That worker's name
    #[arg(long, requires = "join")]
    name: Option<String>,

    /// That worker's zone
    #[arg(long, requires = "join")]
    zone: Option<String>,

    /// Leave when standard input closes, so that no worker outlives the demo that started it.
    #[arg(long, hide = true)]
    attached: bool,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut fleet = fleet.clone();
    fleet.lease_duration.get_or_insert(LEASE_DURATION);
    if options.join { worker::run(options, &fleet).await } else { run_fleet(options, fleet).await }
}

async fn run_fleet(options: Options, mut fleet: FleetOptions) -> Result<()> {
    // Found now, because the file may be replaced later.
    let program = std::env::current_exe().map_err(cannot("find this program"))?;
    let server = options.server.bind().await?;
    let mut signals = Signals::to_stop()?;
    let scratch = tempfile::Builder::new().prefix("leasehold-demo-").tempdir();
    let scratch = scratch.map_err(cannot("make a folder for the demo"))?;
    let is_kept = fleet.store.is_some();
    fleet.store.get_or_insert_with(|| Location::Sqlite(scratch.path().join("fleet.db")));

    let admin = fleet.admin(IfMissing::Create).await?;
    // A store that was named may already have a policy, or be someone's real fleet.
    let is_new =
        admin.status().await?.leases.total == 0 && admin.policy_history().await?.is_empty();
    let width = options.leases.saturating_sub(1).to_string().len();
    let keys = Vec::from_iter((0..options.leases).map(|number| format!("tenant-{number:0width$}")));
    admin.add_keys(&keys).await?;
    if is_new {
        // The workers share one machine, so their CPU cannot tell them apart.
        let settings = serde_json::json!({ "metric": "load" });
        admin.activate_policy("utilization-aware", Some(settings)).await?;
    }

    let join = join_command(&program, &fleet)?;
    let demo =
        Arc::new(Processes::new(join.clone(), fleet.location()?.clone(), fleet.timing(None)?));
    let mut first_pid = None;
    for _ in 0..options.workers {
        first_pid = first_pid.or(demo.add().await?);
    }
    let router = traffic::start_router(admin.directory().await?.clone()).await?;
    let example = keys.first().map(|key| format!("{router}/tenants/{key}"));
    print_instructions(&server.url, example, &join, first_pid);
    let (seen, traffic) = watch::channel(DemoTraffic::default());
    server.start(admin, Some(Demo { routes: Arc::clone(&demo).routes(), traffic }));

    tokio::select! {
        _ = signals.next() => {}
        () = traffic::send(&router, &keys, seen) => {}
    }
    print_line("Stopping the workers.");
    tokio::select! {
        () = demo.stop_all() => {}
        _ = signals.next() => {}
    }
    if is_kept {
        let (store, app) = (fleet.location()?, &fleet.app);
        print_line(format!(
            "The demo's keys stay in {store}. Give real work another --app than {app}."
        ));
    }
    Ok(())
}

/// The command that adds a worker, as people may see it. A URL that has a password or parameters
/// is left to the environment.
fn join_command(program: &Path, fleet: &FleetOptions) -> Result<Vec<String>> {
    let store = match fleet.location()? {
        Location::Sqlite(path) => {
            Location::Sqlite(std::path::absolute(path).map_err(cannot("find the store"))?)
        }
        other => other.clone(),
    };
    let duration = humantime::format_duration(fleet.timing(None)?.lease).to_string();
    let (program, shown) = (program.to_string_lossy(), store.to_string());
    let mut words = vec![&*program, "demo", "--join"];
    if shown == store.expose() {
        words.extend(["--store", &shown]);
    }
    words.extend(["--app", &fleet.app, "--lease-duration", &duration]);
    Ok(words.into_iter().map(str::to_owned).collect())
}

fn print_instructions(url: &str, request: Option<String>, join: &[String], first_pid: Option<u32>) {
    let store =
        if join.iter().any(|it| it == "--store") { "" } else { "LEASEHOLD_STORE=YOUR-URL " };
    let join = shlex::try_join(join.iter().map(String::as_str)).unwrap_or_default();
    print_line(format!(
        "Dashboard: {url}\n\nAdd a worker from another terminal:\n  {store}{join}\n"
    ));
    if let Some(request) = request {
        print_line(format!("Send a request through the router:\n  curl {request}\n"));
    }
    if let Some(first_pid) = first_pid {
        print_line(format!("Crash worker-1, and watch its leases move:\n  kill -9 {first_pid}\n"));
    }
    print_line("Press Ctrl-C to stop.");
}
