//! The commands that a child of `run` calls on its lease, such as `leasehold checkpoint`.

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::output::print_line;
use crate::supervisor::{SECRET_VARIABLE, Signals, URL_VARIABLE};
use crate::{Address, Cause, Checkpoint, Error, Labels, Result};

const MAX_RESPONSE_BYTES: usize = 64 * 1024;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// From a child of `run`: store how far the work on its lease has come
    ///
    /// Exits with 0 once it is stored, 4 if the lease is lost, and 5 if the store did not answer.
    Checkpoint {
        /// What the next holder gets as LEASEHOLD_CHECKPOINT; put `--` before a value such as -h
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// From a child of `run`: say where it takes requests for its lease, once it listens there
    ///
    /// Exits as `checkpoint` does.
    Address {
        /// Such as http://10.0.0.7:8080
        url: String,
    },
    /// From a child of `run`: count work done since the last report, for placement
    Load {
        /// In any unit that the whole fleet shares, such as bytes or records
        #[arg(allow_hyphen_values = true)]
        amount: String,
    },
    /// From a child of `run`: say how much work waits, so that a stall can be seen
    Backlog {
        /// A whole number, in any unit
        #[arg(allow_hyphen_values = true)]
        waiting: String,
    },
    /// From a child of `run`: give policies a measurement of its lease
    Metric {
        /// Such as memory=512
        #[arg(value_name = "NAME=NUMBER")]
        measurement: String,
    },
    /// From a child of `run`: print its lease's labels as they are now, as JSON
    Labels {
        /// Print only this label's value, or exit with 3 if there is none
        name: Option<String>,
    },
    /// From a child of `run`: mark its lease as done for good
    Finish,
    /// From a child of `run`: ask for another worker to have its lease
    GiveBack,
}

impl Command {
    pub async fn send(self) -> Result<()> {
        // A handoff signals the child's whole group, and the child still needs this response.
        let _ignored = Signals::catch([libc::SIGTERM])?;
        let (action, body) = match self {
            Self::Labels { name } => return print_labels(name).await,
            Self::Checkpoint { value } => ("checkpoint", Checkpoint::new(value)?.to_string()),
            Self::Address { url } => ("address", Address::new(url)?.to_string()),
            Self::Load { amount } => ("load", amount),
            Self::Backlog { waiting } => ("backlog", waiting),
            Self::Metric { measurement } => ("metric", measurement),
            Self::Finish => ("finish", String::new()),
            Self::GiveBack => ("give-back", String::new()),
        };
        call(Method::POST, action, body).await.map(drop)
    }
}

async fn print_labels(name: Option<String>) -> Result<()> {
    let labels: Labels = serde_json::from_slice(&call(Method::GET, "labels", String::new()).await?)
        .map_err(|error| Error::System(Cause::of("the lease's worker gave no labels", error)))?;
    let Some(name) = name else {
        print_line(serde_json::json!(labels));
        return Ok(());
    };
    let absent = || Error::NotFound(format!("the lease has no label {name:?}"));
    labels.get(&name).map(print_line).ok_or_else(absent)
}

async fn call(method: Method, action: &str, body: String) -> Result<Vec<u8>> {
    let url = std::env::var(URL_VARIABLE).unwrap_or_default();
    let url = format!("{url}/{action}").parse::<Uri>().ok();
    let url = url.filter(|url| url.scheme_str() == Some("http") && url.port().is_some());
    let url = url.ok_or_else(|| {
        Error::Invalid(format!(
            "`leasehold {action}` acts on the lease of the command that calls it, and \
             {URL_VARIABLE} names none; call it from a command that `leasehold run` has started"
        ))
    })?;
    let (status, response) = send(method, &url, body).await.map_err(|error| {
        Error::Conflict(format!("the lease's worker is gone ({error}); stop working on it"))
    })?;
    check_response(status, &response).map(|()| response)
}

/// Ignores proxy settings, because a proxy could not reach this machine's loopback address.
async fn send(
    method: Method,
    url: &Uri,
    body: String,
) -> Result<(StatusCode, Vec<u8>), axum::BoxError> {
    let host = url.authority().map_or("", |authority| authority.as_str());
    let socket = TokioIo::new(TcpStream::connect(host).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let mut request = Request::builder().method(method).uri(url.path()).header(header::HOST, host);
    if let Ok(secret) = std::env::var(SECRET_VARIABLE) {
        request = request.header(header::AUTHORIZATION, format!("Bearer {secret}"));
    }
    let (head, body) = sender.send_request(request.body(body)?).await?.into_parts();
    Ok((head.status, to_bytes(Body::new(body), MAX_RESPONSE_BYTES).await?.into()))
}

fn check_response(status: StatusCode, response: &[u8]) -> Result<()> {
    let problem = serde_json::from_slice::<serde_json::Value>(response).unwrap_or_default();
    let detail = problem["detail"].as_str().unwrap_or(status.as_str()).to_owned();
    Err(match status {
        StatusCode::OK | StatusCode::NO_CONTENT => return Ok(()),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Error::Invalid(detail),
        StatusCode::CONFLICT => Error::Conflict(detail),
        StatusCode::SERVICE_UNAVAILABLE => {
            let prefix = Error::StoreUnavailable("".into()).to_string();
            Error::StoreUnavailable(detail.trim_start_matches(&prefix).into())
        }
        _ => Error::System(format!("the lease's worker refused the request: {detail}").into()),
    })
}
