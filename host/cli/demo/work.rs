//! One worker of the demo, and its make-believe work.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, BufReader};

use super::Options;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::say;
use crate::runtime::lock;
use crate::supervisor::Signals;
use crate::{Builder, Coordinator, HandlerResult, Lease, Result};

const STEP: Duration = Duration::from_millis(250);
const STEPS_PER_CHECKPOINT: u64 = 40;
/// About five times what a key usually has.
const HEATED_DEMAND: f64 = 110.0;

/// Until which second of the Unix epoch each key is hot.
type Heat = Arc<Mutex<BTreeMap<String, u64>>>;

pub(super) async fn be_a_worker(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut signals = Signals::to_stop()?;
    let builder = Coordinator::builder(fleet.open(IfMissing::Refuse).await?);
    let builder = options.name.iter().fold(builder, Builder::name);
    let builder = options.zone.iter().fold(builder, |builder, zone| builder.label("zone", zone));
    let heat = Heat::default();
    let handlers_heat = Arc::clone(&heat);
    let worker = (builder.lease_duration(fleet.timing(None)?.lease))
        .start(move |lease| pretend_to_work(lease, Arc::clone(&handlers_heat)))
        .await?;
    if !options.attached {
        say(format!("{} has joined. Press Ctrl-C to hand its leases back.", worker.name()));
    }
    tokio::select! {
        _ = signals.next() => {}
        () = take_orders(&heat), if options.attached => {}
    }
    worker.shutdown().await;
    Ok(())
}

/// Each line of standard input is a time and a key. Returns when the demo closes it.
async fn take_orders(heat: &Heat) {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let order = line.split_once(' ');
        lock(heat)
            .extend(order.and_then(|(until, key)| Some((key.to_owned(), until.parse().ok()?))));
    }
}

async fn pretend_to_work(lease: Lease, heat: Heat) -> HandlerResult {
    let mut steps = lease.last_checkpoint().and_then(|saved| saved.parse().ok()).unwrap_or(0_u64);
    while tokio::time::timeout(STEP, lease.stop_requested()).await.is_err() {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let hot = lock(&heat).get(lease.key().as_str()).is_some_and(|&until| now.as_secs() < until);
        let demand = if hot { HEATED_DEMAND } else { demand(lease.key(), now) };
        lease.record_load(demand * STEP.as_secs_f64());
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
