//! Opening a connection to whichever of the hosts is the primary.
//!
//! `load_balance_hosts` has no effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::listener::Listener;
use super::settings::{Host, Settings};
use super::{errors, password_file, schema};
use crate::error::Cause;
use crate::store::{StoreError, StoreResult};

const DESCRIBE_SERVER: &str = "SELECT pg_is_in_recovery()::text, \
    current_setting('transaction_read_only'), current_setting('server_encoding'), \
    current_setting('fsync')";

pub(super) struct Connector {
    settings: Settings,
    creates_schema: bool,
    /// The host that last answered as the primary. It is tried first, so that an old primary that
    /// comes back is not preferred.
    primary: AtomicUsize,
    has_connected: AtomicBool,
}

pub(super) struct Connection {
    pub client: Arc<Client>,
    pub listener: Arc<Listener>,
    /// The server, as messages name it.
    pub target: String,
    _socket: AbortOnDropHandle<()>,
}

/// Why a host was passed over.
enum Refusal {
    ReadOnly(String),
    Failed(StoreError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl Connector {
    pub fn new(settings: Settings, creates_schema: bool) -> Self {
        Self { settings, creates_schema, primary: 0.into(), has_connected: false.into() }
    }

    pub async fn connect(&self) -> StoreResult<Connection> {
        let (hosts, first) = (&self.settings.hosts, self.primary.load(Relaxed));
        let mut refusals = Vec::new();
        for index in (first..hosts.len()).chain(0..first) {
            let (host, limit) = (&hosts[index], self.settings.connect_timeout);
            match tokio::time::timeout(limit, self.connect_to(host)).await {
                Ok(Ok(connection)) => {
                    self.primary.store(index, Relaxed);
                    self.has_connected.store(true, Relaxed);
                    return Ok(connection);
                }
                Ok(Err(refusal)) => refusals.push(refusal),
                Err(_) => refusals.push(errors::no_answer(&target(host), limit).into()),
            }
        }
        Err(combine(refusals, self.has_connected.load(Relaxed)))
    }

    async fn connect_to(&self, host: &Host) -> Result<Connection, Refusal> {
        let mut connection = self.log_in(host).await?;
        let Connection { client, target, .. } = &mut connection;
        let client = Arc::get_mut(client).expect("no watch has it yet");
        let reply = client.simple_query(DESCRIBE_SERVER).await;
        let reply = reply.map_err(|error| errors::classify(target, error))?;
        let row = reply.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let [is_replica, is_read_only, encoding, fsync] =
            [0, 1, 2, 3].map(|column| row?.try_get(column).ok()?).map(Option::unwrap_or_default);

        if is_replica == "true" {
            return Err(Refusal::ReadOnly(format!("{target} is a read-only replica")));
        } else if is_read_only == "on" && self.settings.skips_read_only_hosts {
            return Err(Refusal::ReadOnly(format!("{target} is read-only")));
        } else if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            return Err(Refusal::Failed(StoreError::unusable(format!(
                "{target}: the database's encoding is {encoding}, which cannot hold every key; use \
                 a database in UTF8"
            ))));
        }
        if fsync == "off" && !self.has_connected.load(Relaxed) {
            tracing::warn!("{target} has fsync off, so a power cut can lose checkpoints");
        }
        if self.creates_schema {
            let created = schema::create_if_missing(client).await;
            created.map_err(|error| errors::of_schema_creation(target, error))?;
        }
        Ok(connection)
    }

    /// Certificates and the password file are read each time, so that they can be rotated.
    async fn log_in(&self, host: &Host) -> StoreResult<Connection> {
        let (settings, target) = (&self.settings, target(host));
        let mut config = settings.config_for(host);
        if config.get_password().is_none()
            && let Some(password) = password_file::look_up(settings, host)
        {
            config.password(password);
        }
        let (first, second) = settings.tls.attempts(host.is_unix_socket());
        let tls = settings.tls.client_config(first == SslMode::Disable && second.is_none())?;
        let tls = MakeRustlsConnect::new(tls);

        let mut outcome = config.ssl_mode(first).connect(tls.clone()).await;
        if let (Err(error), Some(second)) = (&outcome, second)
            && errors::may_depend_on_tls(error)
        {
            outcome = config.ssl_mode(second).connect(tls).await.or(outcome);
        }
        let (client, socket) = outcome.map_err(|error| errors::classify(&target, error))?;
        let listener = Listener::new(config.get_application_name().unwrap_or_default());
        let socket = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&listener).drive(socket)));
        Ok(Connection { client: Arc::new(client), listener, target, _socket: socket })
    }
}

fn target(host: &Host) -> String {
    format!("PostgreSQL at {host}")
}

/// Replicas alone are a mistake at the start, and a failover that is under way later.
fn combine(refusals: Vec<Refusal>, has_connected: bool) -> StoreError {
    let only_replicas = refusals.iter().all(|it| matches!(it, Refusal::ReadOnly(_)));
    let mut is_unusable = only_replicas && !has_connected;
    let mut causes = Vec::new();
    for refusal in refusals {
        is_unusable |= matches!(refusal, Refusal::Failed(StoreError::Unusable(_)));
        causes.push(match refusal {
            Refusal::ReadOnly(message) => format!("{message}; name the primary in the URL").into(),
            Refusal::Failed(StoreError::Unavailable(cause) | StoreError::Unusable(cause)) => cause,
        });
    }
    let cause: Cause = match <[Cause; 1]>::try_from(causes) {
        Ok([only]) => only,
        Err(all) => Vec::from_iter(all.iter().map(Cause::to_string)).join(". ").into(),
    };
    if is_unusable { StoreError::Unusable(cause) } else { StoreError::Unavailable(cause) }
}
