//! `leasehold demo`: real worker processes, whose work is made up.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::options::{FleetOptions, IfMissing};
use super::output::say;
use super::signals::StopSignals;
use super::{serve, system};
use crate::store::Location;
use crate::{Builder, Coordinator, HandlerResult, Lease, Result};

/// Short, so that a failover can be watched without patience.
const LEASE_DURATION: Duration = Duration::from_secs(3);
const STEP: Duration = Duration::from_millis(250);
const STEPS_PER_CHECKPOINT: u64 = 40;

#[derive(clap::Args)]
pub(super) struct Options {
    /// How many worker processes to start
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(..=64))]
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

    /// Leave when standard input closes, so that no worker outlives the demo that started it.
    #[arg(long, hide = true)]
    attached: bool,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut fleet = fleet.clone();
    fleet.lease_duration.get_or_insert(LEASE_DURATION);
    if options.join { be_a_worker(options, &fleet).await } else { host(options, fleet).await }
}

async fn host(options: Options, mut fleet: FleetOptions) -> Result<()> {
    let server = options.server.bind().await?;
    let mut signals = StopSignals::catch()?;
    let scratch = tempfile::Builder::new().prefix("leasehold-demo-").tempdir();
    let scratch = scratch.map_err(system("make a folder for the demo"))?;
    fleet.store.get_or_insert_with(|| Location::Sqlite(scratch.path().join("fleet.db")));

    let admin = fleet.admin(IfMissing::Create).await?;
    // A store that was named may already have a policy, or be someone's real fleet.
    let is_new =
        admin.status().await?.leases.total == 0 && admin.policy_history().await?.is_empty();
    let width = options.leases.saturating_sub(1).to_string().len();
    admin.add_keys((0..options.leases).map(|number| format!("tenant-{number:0width$}"))).await?;
    if is_new {
        // The workers share one machine, so their CPU cannot tell them apart.
        let settings = serde_json::json!({ "metric": "load", "settle-ms": 15_000 });
        admin.activate_policy("utilization-aware", Some(settings)).await?;
    }

    let join = join_command(&fleet)?;
    let workers = (1..=options.workers).map(|number| start_worker(&join, number));
    let workers: Vec<_> = workers.collect::<Result<_>>()?;
    introduce(&server.url, &join, &workers);
    server.start(admin);

    signals.next().await;
    say("Stopping the workers.");
    // Waiting for a worker closes its standard input, which asks it to leave.
    let exits = workers.into_iter().map(|mut worker| async move { worker.wait().await });
    tokio::select! {
        _ = futures_util::future::join_all(exits) => {}
        () = signals.next() => {}
    }
    Ok(())
}

fn join_command(fleet: &FleetOptions) -> Result<Vec<String>> {
    let program = std::env::current_exe().map_err(system("find this program"))?;
    let store = match fleet.location()? {
        Location::Sqlite(path) => {
            Location::Sqlite(std::path::absolute(path).map_err(system("find the store"))?)
        }
        elsewhere => elsewhere.clone(),
    };
    let duration = humantime::format_duration(fleet.timing(None)?.lease).to_string();
    let (program, store) = (program.to_string_lossy(), store.to_string());
    let words = [
        &*program,
        "demo",
        "--join",
        "--store",
        &store,
        "--app",
        &fleet.app,
        "--lease-duration",
        &duration,
    ];
    Ok(words.map(str::to_owned).into())
}

fn start_worker(join: &[String], number: u32) -> Result<Child> {
    let mut command = Command::new(&join[0]);
    command.args(&join[1..]).args(["--attached", "--name", &format!("worker-{number}")]);
    command.stdin(Stdio::piped()).kill_on_drop(true).spawn().map_err(system("start a worker"))
}

fn introduce(url: &str, join: &[String], workers: &[Child]) {
    let join = shlex::try_join(join.iter().map(String::as_str)).unwrap_or_default();
    say(format!("Dashboard: {url}\n\nAdd a worker from another terminal:\n  {join}\n"));
    if let Some(victim) = workers.first().and_then(Child::id) {
        say(format!("Crash worker-1, and watch its leases move:\n  kill -9 {victim}\n"));
    }
    say("Press Ctrl-C to stop.");
}

async fn be_a_worker(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let builder = Coordinator::builder(fleet.open(IfMissing::Refuse).await?);
    let builder = options.name.iter().fold(builder, Builder::name);
    let worker = builder.lease_duration(fleet.timing(None)?.lease).start(pretend_to_work).await?;
    if !options.attached {
        say(format!("{} has joined. Press Ctrl-C to hand its leases back.", worker.name()));
    }
    let mut input = tokio::io::stdin();
    tokio::select! {
        () = signals.next() => {}
        _ = input.read_u8(), if options.attached => {}
    }
    worker.shutdown().await;
    Ok(())
}

async fn pretend_to_work(lease: Lease) -> HandlerResult {
    let mut steps = lease.last_checkpoint().and_then(|saved| saved.parse().ok()).unwrap_or(0_u64);
    while tokio::time::timeout(STEP, lease.stop_requested()).await.is_err() {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        lease.record_load(demand(lease.key(), now) * STEP.as_secs_f64());
        steps += 1;
        if steps.is_multiple_of(STEPS_PER_CHECKPOINT) {
            lease.checkpoint(steps.to_string()).await?;
        }
    }
    Ok(lease.checkpoint(steps.to_string()).await?)
}

/// Requests a second. A few keys are much busier than the rest, and each swells and ebbs in its own
/// rhythm. It depends on the key and the time alone, so it follows a lease from worker to worker.
fn demand(key: &str, now: Duration) -> f64 {
    let mut character = fastrand::Rng::with_seed(crc32fast::hash(key.as_bytes()).into());
    let size = 8.0 / (0.08 + character.f64());
    let (period, phase) = (90.0 + 120.0 * character.f64(), character.f64());
    size * (1.0 + 0.8 * (std::f64::consts::TAU * (now.as_secs_f64() / period + phase)).sin())
}
