//! `leasehold serve`, and the listener that `run` and `demo` share with it.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use axum::Router;
use tokio::net::TcpListener;

use super::input::read_text;
use super::options::{FleetOptions, IfMissing};
use super::output::say;
use super::system;
use crate::http::{console, server};
use crate::supervisor::Signals;
use crate::{Access, Admin, Error, Result};

const MAX_TOKEN_FILE_BYTES: usize = 1 << 20;
pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Where to serve the dashboard and the REST API [default for serve and demo: 127.0.0.1:8080]
    #[arg(long, env = "LEASEHOLD_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,

    /// A file with the token that allows everything; or set LEASEHOLD_ADMIN_TOKEN
    #[arg(long, env = "LEASEHOLD_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,

    /// A file with the token that allows looking; or set LEASEHOLD_VIEWER_TOKEN
    #[arg(long, env = "LEASEHOLD_VIEWER_TOKEN_FILE", value_name = "FILE")]
    viewer_token_file: Option<PathBuf>,

    /// With no token, a host name to answer to besides localhost, such as a proxy's
    #[arg(
        long = "allowed-host",
        env = "LEASEHOLD_ALLOWED_HOST",
        value_name = "NAME",
        value_delimiter = ','
    )]
    allowed_hosts: Vec<String>,

    /// Listen beyond this machine with no token, although whoever can connect can change the fleet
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
    access: Access,
    pub url: String,
}

impl Options {
    pub async fn bind(&self) -> Result<Server> {
        let address =
            self.listen.map_or_else(|| address(DEFAULT_ADDRESS), Ok).map_err(Error::Invalid)?;
        let access = self.access()?;
        if !address.ip().is_loopback() && !access.needs_a_token() && !self.allow_unauthenticated {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could change the fleet; set LEASEHOLD_ADMIN_TOKEN, listen \
                 on 127.0.0.1, or accept that with --allow-unauthenticated"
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
        Ok(Server { listener, access, url })
    }

    fn access(&self) -> Result<Access> {
        let mut hosts = self.allowed_hosts.iter();
        let mut access = hosts.try_fold(Access::default(), |access, it| access.allow_host(it))?;
        if let Some(token) = token("LEASEHOLD_ADMIN_TOKEN", self.admin_token_file.as_deref())? {
            access = access.admin_token(&token)?;
        }
        if let Some(token) = token("LEASEHOLD_VIEWER_TOKEN", self.viewer_token_file.as_deref())? {
            access = access.viewer_token(&token)?;
        }
        Ok(access)
    }
}

/// There is no flag for a token itself, because every account can read a command line.
/// An empty variable counts as a token, so that a secret that failed to load opens nothing.
fn token(variable: &str, file: Option<&Path>) -> Result<Option<String>> {
    match (std::env::var_os(variable), file) {
        (Some(_), Some(_)) => Err(Error::Invalid(format!("give {variable} or its file, not both"))),
        (None, Some(file)) => read_text(file, MAX_TOKEN_FILE_BYTES).map(Some),
        (token, None) => Ok(token.map(|token| token.to_string_lossy().into_owned())),
    }
}

impl Server {
    /// Serves in the background until the process exits.
    pub fn start(self, admin: Admin) {
        self.start_with(admin, None);
    }

    pub fn start_with(self, admin: Admin, demo: Option<Router>) {
        server::accept(self.listener, console(admin, self.access, demo));
    }
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let server = options.bind().await?;
    let admin = fleet.admin(IfMissing::Create).await?;
    let mut signals = Signals::to_stop()?;
    say(format!("Dashboard: {}", server.url));
    server.start(admin);
    signals.next().await;
    Ok(())
}
