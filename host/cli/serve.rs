//! `leasehold serve`, and the listener that `run` and `demo` share with it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::map_request;
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout_at};

use super::input::token;
use super::options::{FleetOptions, IfMissing, address};
use super::output::say;
use super::startup;
use crate::console::{Listener, Problem, console, discard_unread_body, server};
use crate::supervisor::Signals;
use crate::{Access, Admin, Error, Result};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
/// For this long requests wait for the console, so that an ordinary start refuses none.
const USUAL_START: Duration = Duration::from_secs(3);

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

pub(super) struct Server {
    url: String,
    access: Access,
    console: Arc<SetOnce<Router>>,
}

impl Options {
    /// It answers probes from now on, and everything else once the server is started.
    pub async fn bind(&self) -> Result<Server> {
        let (address, access) = (self.listen.unwrap_or(DEFAULT_ADDRESS), self.access()?);
        if !address.ip().is_loopback() && !access.needs_a_token() && !self.allow_unauthenticated {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could change the fleet; set LEASEHOLD_ADMIN_TOKEN, listen \
                 on 127.0.0.1, or accept that with --allow-unauthenticated"
            )));
        }
        let listener = Listener::bind(address).await?;
        let server = Server { url: listener.url.clone(), access, console: Arc::default() };
        server::accept(listener, once_started(Arc::clone(&server.console)));
        Ok(server)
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

impl Server {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves in the background until the process exits.
    pub fn start(self, admin: Admin) {
        self.start_with(admin, None);
    }

    pub fn start_with(self, admin: Admin, demo: Option<Router>) {
        let _ = self.console.set(console(admin, self.access, demo));
    }
}

/// Until the console exists, the process is alive and not ready: restarting it would not help.
fn once_started(console: Arc<SetOnce<Router>>) -> Router {
    let detail = "this server is waiting for its store; its log says why";
    let starting = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .fallback(async || Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()))
        .layer(map_request(discard_unread_body));
    let overdue = Instant::now() + USUAL_START;
    Router::new().fallback(move |request: Request| async move {
        let router = timeout_at(overdue, console.wait()).await.map_or(starting, Router::clone);
        TowerToHyperService::new(router).call(request).await
    })
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let server = options.bind().await?;
    let mut signals = Signals::to_stop()?;
    let Some(admin) = startup::start(&mut signals, || fleet.admin(IfMissing::Create)).await? else {
        return Ok(());
    };
    say(format!("Dashboard: {}", server.url()));
    server.start(admin);
    signals.first().await;
    Ok(())
}
