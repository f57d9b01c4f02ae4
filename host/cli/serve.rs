//! `leasehold serve`, and the console's HTTP server, which `run` and `demo` use too.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, map_request};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::{Instant, timeout_at};

use super::empty_variables::refuse_if_empty;
use super::input::token;
use super::options::{FleetOptions, IfMissing, address};
use super::output::print_line;
use super::{kcl, startup};
use crate::console::{Demo, Problem, console, discard_unread_body};
use crate::listener::{Caller, Listener};
use crate::supervisor::Signals;
use crate::{Access, Admin, Error, Result};

const ADMIN_TOKEN_VARIABLE: &str = "LEASEHOLD_ADMIN_TOKEN";
const VIEWER_TOKEN_VARIABLE: &str = "LEASEHOLD_VIEWER_TOKEN";
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
/// For this long requests wait for the console, so that a normal start rejects none.
const STARTUP_GRACE: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 512;
/// How many excess connections get a 503 at a time. The rest are closed without a response.
const MAX_REJECTIONS: usize = 128;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Where to serve the dashboard and the REST API [default for serve and demo: 127.0.0.1:8080]
    #[arg(long, env = "LEASEHOLD_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,

    /// A file with the token that allows everything; or set LEASEHOLD_ADMIN_TOKEN
    #[arg(long, env = "LEASEHOLD_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,

    /// A file with the token that allows reading; or set LEASEHOLD_VIEWER_TOKEN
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

    /// With no token, serve other accounts and machines too, although they can change the fleet
    #[arg(long, env = "LEASEHOLD_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

pub(super) struct Server {
    pub url: String,
    access: Access,
    console: Arc<SetOnce<Router>>,
}

impl Options {
    /// Serves health probes at once, and everything else after [`Server::start`].
    pub async fn bind(&self) -> Result<Server> {
        let (address, access) = (self.listen.unwrap_or(DEFAULT_ADDRESS), self.access()?);
        let own_account_only = !access.requires_token() && !self.allow_unauthenticated;
        if own_account_only && !address.ip().is_loopback() {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could change the fleet; set LEASEHOLD_ADMIN_TOKEN, listen \
                 on 127.0.0.1, or accept that with --allow-unauthenticated"
            )));
        }
        let listener = Listener::bind(address).await?;
        let server = Server { url: listener.url.clone(), access, console: Arc::default() };
        let mut router = deferred_router(Arc::clone(&server.console));
        if own_account_only {
            router = router
                .layer(from_fn(refuse_other_accounts))
                .layer(map_request(discard_unread_body));
        }
        tokio::spawn(accept_connections(listener, router));
        Ok(server)
    }

    fn access(&self) -> Result<Access> {
        [ADMIN_TOKEN_VARIABLE, VIEWER_TOKEN_VARIABLE].into_iter().try_for_each(refuse_if_empty)?;
        let mut access = Access::default();
        for host in &self.allowed_hosts {
            access = access.allow_host(host)?;
        }
        if let Some(token) = token(ADMIN_TOKEN_VARIABLE, self.admin_token_file.as_deref())? {
            access = access.admin_token(&token)?;
        }
        if let Some(token) = token(VIEWER_TOKEN_VARIABLE, self.viewer_token_file.as_deref())? {
            access = access.viewer_token(&token)?;
        }
        Ok(access)
    }
}

impl Server {
    /// Serves in the background until the process exits.
    pub fn start(self, admin: Admin, demo: Option<Demo>) {
        let _ = self.console.set(console(admin, self.access, demo));
    }
}

pub(super) async fn accept_connections(mut listener: Listener, router: Router) {
    let overloaded = Router::new().fallback(|| async {
        let detail = format!("this server has its limit of {MAX_CONNECTIONS} connections open");
        ([("connection", "close")], Problem(StatusCode::SERVICE_UNAVAILABLE, detail))
    });
    let overloaded = overloaded.layer(map_request(discard_unread_body));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let rejection_slots = Arc::new(Semaphore::new(MAX_REJECTIONS));
    loop {
        let connection = listener.accept().await;
        let peer = ConnectInfo(connection.peer);
        let (slot, router) = match Arc::clone(&slots).try_acquire_owned() {
            Ok(slot) => (Ok(slot), router.clone()),
            Err(_) => (Arc::clone(&rejection_slots).try_acquire_owned(), overloaded.clone()),
        };
        if let Ok(slot) = slot {
            tokio::spawn(async move {
                connection.serve(router, peer).await;
                drop(slot);
            });
        }
    }
}

async fn refuse_other_accounts(
    caller: Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !matches!(request.uri().path(), "/healthz" | "/readyz") {
        caller.require_own_account(ADMIN_TOKEN_VARIABLE).await?;
    }
    Ok(next.run(request).await)
}

/// Until the console exists, the process is alive and not ready: restarting it would not help.
fn deferred_router(console: Arc<SetOnce<Router>>) -> Router {
    let detail = "this server is waiting for its store; its log says why";
    let starting = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .fallback(async || Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()))
        .layer(map_request(discard_unread_body));
    let deadline = Instant::now() + STARTUP_GRACE;
    Router::new().fallback(move |request: Request| async move {
        let router = timeout_at(deadline, console.wait()).await.map_or(starting, Router::clone);
        TowerToHyperService::new(router).call(request).await
    })
}

pub(super) async fn run(
    options: Options,
    kcl: kcl::LeaderOptions,
    fleet: &FleetOptions,
) -> Result<()> {
    let server = options.bind().await?;
    let mut signals = Signals::to_stop()?;
    let start = || async {
        if !kcl.lead {
            return Ok((kcl.streams.for_replays(&fleet.admin(IfMissing::Create).await?), None));
        }
        let leader = kcl.builder(fleet).await?.start().await?;
        Ok((leader.admin().clone(), Some(leader)))
    };
    let Some((admin, leader)) = startup::start(&mut signals, start).await? else { return Ok(()) };
    print_line(format!("Dashboard: {}", server.url));
    server.start(admin, None);
    signals.first().await;
    if let Some(leader) = leader {
        leader.shutdown().await;
    }
    Ok(())
}
