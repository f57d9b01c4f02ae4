//! `leasehold sidecar`: a local HTTP API whose clients are workers.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::worker::{Shards, WorkerOptions, hand_over};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::say;
use crate::sidecar::{LocalServer, Sidecar, Terms};
use crate::supervisor::Signals;
use crate::{Admin, Error, Result, Store};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";
const SHORTEST_HANDOFF: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Where clients reach it; only a loopback address will do
    #[arg(long, env = "LEASEHOLD_SIDECAR_LISTEN", value_name = "ADDR", value_parser = address, default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,

    /// What a client must show to attach; without one, any program on this machine can
    #[arg(long, env = "LEASEHOLD_SIDECAR_KEY", value_name = "KEY", hide_env_values = true, value_parser = api_key)]
    api_key: Option<String>,

    #[command(flatten)]
    shards: Shards,

    #[command(flatten)]
    streams: crate::cli::kinesis::StreamOptions,

    #[command(flatten, next_help_heading = "Each client, as a worker")]
    worker: WorkerOptions,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let chosen = text.trim().to_socket_addrs().ok().and_then(Iterator::min);
    chosen.ok_or_else(|| format!("write a host and a port, such as {DEFAULT_ADDRESS}"))
}

fn api_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let fits_a_header = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
    fits_a_header.then(|| key.to_owned()).ok_or("use ASCII letters, digits and punctuation")
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let Options { listen, api_key, shards, streams, worker } = options;
    fleet.location()?;
    worker.builder(Store::memory(), fleet)?.check()?;
    let terms = Terms { timing: worker.timing(fleet)?, handoff_timeout: worker.handoff_timeout() };
    if terms.handoff_timeout < SHORTEST_HANDOFF {
        let fault = "no grant outlasts the handoff timeout, so a client could not keep one; give \
                     at least 200ms";
        return Err(Error::Invalid(fault.into()));
    }
    let (server, supply) = (LocalServer::bind(listen).await?, streams.connect().await?);

    let store = fleet.open(IfMissing::Create).await?;
    let admin = Admin::open_with(store.clone(), terms.timing).await?;
    let mut signals = Signals::to_stop()?;
    say(format!("Sidecar: {}", server.url));
    let sidecar =
        Sidecar::start(server, supply.for_fleet(worker.builder(store, fleet)?), terms, api_key);

    let outcome = tokio::select! {
        _ = signals.next() => Ok(()),
        Err(error) = shards.add(&admin) => Err(error),
    };
    outcome.and(hand_over(sidecar.shutdown(), &mut signals).await)
}
