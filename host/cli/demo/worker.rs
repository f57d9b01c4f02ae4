//! One worker of the demo, and its simulated work. Each tenant counts its requests.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use axum::routing::get;
use axum::{Extension, Router};

use super::{Options, heat};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::print_line;
use crate::cli::serve::accept_connections;
use crate::listener::Listener;
use crate::serve::{Admitted, ServeLayer};
use crate::supervisor::Signals;
use crate::{Coordinator, HandlerResult, Lease, Result};

const STEP: Duration = Duration::from_millis(250);
const STEPS_PER_CHECKPOINT: u64 = 40;
/// How long a tenant takes to load, before a handoff or after a failover.
const LOADING: Duration = Duration::from_secs(1);
/// Loading only sleeps, so any number can at once.
const MAX_WARM_UPS: u32 = 1_000;
/// About what a key usually has.
const MEAN_DEMAND: f64 = 22.0;

type RequestCount = Arc<AtomicU64>;

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let mut signals = Signals::to_stop()?;
    let mut builder = Coordinator::builder(fleet.open(IfMissing::Refuse).await?);
    if let Some(name) = &options.name {
        builder = builder.name(name);
    }
    if let Some(zone) = &options.zone {
        builder = builder.label("zone", zone);
    }
    let (listener, tenants) =
        (Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).await?, ServeLayer::new());
    builder = builder.address(&listener.url).max_warm_ups(MAX_WARM_UPS);
    let routes = Router::new().route("/tenants/{key}", get(count_request)).layer(tenants.clone());
    tokio::spawn(accept_connections(listener, routes));
    let prepare = async |_| {
        tokio::time::sleep(LOADING).await;
        Ok(())
    };
    let handler =
        move |lease, prepared: Option<()>| hold(lease, prepared.is_some(), tenants.clone());
    let worker = builder
        .lease_duration(fleet.timing(None)?.lease)
        .start_with_prepare(prepare, handler)
        .await?;
    if !options.attached {
        print_line(format!("{} has joined. Press Ctrl-C to hand its leases back.", worker.name()));
    }
    tokio::select! {
        _ = signals.next() => {}
        () = input_closed(), if options.attached => {}
    }
    worker.shutdown().await;
    Ok(())
}

async fn input_closed() {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}

async fn count_request(Extension(tenant): Extension<Admitted<RequestCount>>) -> String {
    let count = tenant.state().fetch_add(1, Ordering::SeqCst) + 1;
    format!("{} has had {count} requests.\n", tenant.lease().key())
}

async fn hold(lease: Lease, is_warm: bool, tenants: ServeLayer<RequestCount>) -> HandlerResult {
    if !is_warm && tokio::time::timeout(LOADING, lease.stop_requested()).await.is_ok() {
        return Ok(());
    }
    let saved = lease.last_checkpoint().and_then(|saved| saved.parse().ok());
    let count = Arc::new(AtomicU64::new(saved.unwrap_or_default()));
    let serving = async {
        tenants.serve(&lease, Arc::clone(&count)).await;
        Ok(())
    };
    tokio::try_join!(serving, simulate_load(&lease, &count))?;
    Ok(lease.checkpoint(count.load(Ordering::SeqCst).to_string()).await?)
}

async fn simulate_load(lease: &Lease, count: &AtomicU64) -> HandlerResult {
    let mut steps = 0_u64;
    while tokio::time::timeout(STEP, lease.stop_requested()).await.is_err() {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let mut demand = demand(lease.key(), now);
        if heat::is_hot(&lease.current_labels(), now) {
            demand = 5.0 * demand.max(MEAN_DEMAND);
        }
        lease.record_load(demand * STEP.as_secs_f64());
        steps += 1;
        if steps.is_multiple_of(STEPS_PER_CHECKPOINT) {
            lease.checkpoint(count.load(Ordering::SeqCst).to_string()).await?;
        }
    }
    Ok(())
}

/// Requests a second. A few keys are much busier than the rest, and each follows its own sine
/// wave. It depends on the key and the time alone, so it follows a lease from worker to worker.
fn demand(key: &str, now: Duration) -> f64 {
    let mut rng = fastrand::Rng::with_seed(crc32fast::hash(key.as_bytes()).into());
    let size = 8.0 / (0.08 + rng.f64());
    let (period, phase) = (90.0 + 120.0 * rng.f64(), rng.f64());
    size * (1.0 + 0.8 * (std::f64::consts::TAU * (now.as_secs_f64() / period + phase)).sin())
}
