//! One worker of the demo, and its simulated work.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, BufReader};

use super::Options;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::print_line;
use crate::runtime::lock;
use crate::supervisor::Signals;
use crate::{Coordinator, HandlerResult, Lease, Result};

const STEP: Duration = Duration::from_millis(250);
const STEPS_PER_CHECKPOINT: u64 = 40;
/// About five times what a key usually has.
const HOT_DEMAND: f64 = 110.0;

/// Until which second of the Unix epoch each key is hot.
static HOT_KEYS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut signals = Signals::to_stop()?;
    let mut builder = Coordinator::builder(fleet.open(IfMissing::Refuse).await?);
    if let Some(name) = &options.name {
        builder = builder.name(name);
    }
    if let Some(zone) = &options.zone {
        builder = builder.label("zone", zone);
    }
    let worker = builder.lease_duration(fleet.timing(None)?.lease).start(simulate_work).await?;
    if !options.attached {
        print_line(format!("{} has joined. Press Ctrl-C to hand its leases back.", worker.name()));
    }
    tokio::select! {
        _ = signals.next() => {}
        () = read_hot_keys(), if options.attached => {}
    }
    worker.shutdown().await;
    Ok(())
}

/// Each line of standard input is a time and a key. Returns when the demo closes it.
async fn read_hot_keys() {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Some((until, key)) = line.split_once(' ')
            && let Ok(until) = until.parse()
        {
            lock(&HOT_KEYS).insert(key.to_owned(), until);
        }
    }
}

async fn simulate_work(lease: Lease) -> HandlerResult {
    let mut steps = lease.last_checkpoint().and_then(|saved| saved.parse().ok()).unwrap_or(0_u64);
    while tokio::time::timeout(STEP, lease.stop_requested()).await.is_err() {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let hot =
            lock(&HOT_KEYS).get(lease.key().as_str()).is_some_and(|&until| now.as_secs() < until);
        let demand = if hot { HOT_DEMAND } else { demand(lease.key(), now) };
        lease.record_load(demand * STEP.as_secs_f64());
        steps += 1;
        if steps.is_multiple_of(STEPS_PER_CHECKPOINT) {
            lease.checkpoint(steps.to_string()).await?;
        }
    }
    Ok(lease.checkpoint(steps.to_string()).await?)
}

/// Requests a second. A few keys are much busier than the rest, and each follows its own sine
/// wave. It depends on the key and the time alone, so it follows a lease from worker to worker.
fn demand(key: &str, now: Duration) -> f64 {
    let mut rng = fastrand::Rng::with_seed(crc32fast::hash(key.as_bytes()).into());
    let size = 8.0 / (0.08 + rng.f64());
    let (period, phase) = (90.0 + 120.0 * rng.f64(), rng.f64());
    size * (1.0 + 0.8 * (std::f64::consts::TAU * (now.as_secs_f64() / period + phase)).sin())
}
