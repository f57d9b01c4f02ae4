//! `leasehold serve`, and the listener that `run` and `demo` share with it.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};

use tokio::net::TcpListener;

use super::options::{FleetOptions, IfMissing};
use super::output::say;
use super::signals::StopSignals;
use super::system;
use crate::http::require_local_host;
use crate::{Admin, Error, Result};

pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Where to serve the dashboard and the REST API [default for serve and demo: 127.0.0.1:8080]
    #[arg(long, env = "LEASEHOLD_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,

    /// Listen beyond this machine, although whoever can connect can change the fleet
    #[arg(long, env = "LEASEHOLD_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let candidates = text.trim().to_socket_addrs().into_iter().flatten();
    let chosen = candidates.min_by_key(SocketAddr::is_ipv6);
    chosen.ok_or_else(|| format!("write a host and a port, such as {DEFAULT_ADDRESS}"))
}

pub(super) struct Server {
    listener: TcpListener,
    any_host: bool,
    pub url: String,
}

impl Options {
    pub async fn bind(&self) -> Result<Server> {
        let address =
            self.listen.map_or_else(|| address(DEFAULT_ADDRESS), Ok).map_err(Error::Invalid)?;
        if !address.ip().is_loopback() && !self.allow_unauthenticated {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could change the fleet; listen on 127.0.0.1, or accept \
                 that with --allow-unauthenticated"
            )));
        }
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "the port is already in use".to_owned(),
                _ => error.to_string(),
            };
            Error::System(format!(
                "cannot listen on {address}: {cause}; choose another with --listen"
            ))
        })?;
        let url = format!("http://{}", listener.local_addr().map_err(system("listen"))?);
        Ok(Server { listener, any_host: self.allow_unauthenticated, url })
    }
}

impl Server {
    /// Serves in the background until the process exits.
    pub fn start(self, admin: Admin) {
        let mut router = crate::router(admin);
        if !self.any_host {
            router = router.layer(axum::middleware::from_fn(require_local_host));
        }
        tokio::spawn(axum::serve(self.listener, router).into_future());
    }
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let server = options.bind().await?;
    let admin = fleet.admin(IfMissing::Create).await?;
    let mut signals = StopSignals::catch()?;
    say(format!("Dashboard: {}", server.url));
    server.start(admin);
    signals.next().await;
    Ok(())
}
