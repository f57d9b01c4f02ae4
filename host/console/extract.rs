//! Reading a request, within limits of size and time.

use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::Problem;
use crate::Error;

pub(super) const MIB: usize = 1 << 20;
const JSON_BYTES: usize = 2 * MIB;
pub(super) const BODY_TIME: Duration = Duration::from_secs(10);

/// JSON under any content type, as `curl -d` sends it. An empty body is an empty object.
pub(crate) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let bytes = read_body(request, "a JSON body", JSON_BYTES, BODY_TIME).await?;
        Ok(Self(parse_json(&bytes)?))
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let (text, _, false) = encoding_rs::UTF_8.decode(body) else {
        return Err(Error::Invalid("the body is not UTF-8; save it as that".into()));
    };
    let json = Some(text.trim()).filter(|it| !it.is_empty()).unwrap_or("{}");
    // Serde would take a list for a struct's fields, in their order.
    let body = match json.starts_with('[') {
        true => Err("it is a list, and not an object".to_owned()),
        false => serde_json::from_str(json).map_err(|error| error.to_string()),
    };
    body.map_err(|fault| Error::Invalid(format!("the body is not the JSON expected: {fault}")))
}

/// Without its port, or the brackets of an IPv6 address, and in lower case.
pub(crate) fn host_name(authority: &str) -> Option<String> {
    let authority = authority.parse::<Authority>().ok()?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

/// The query string. A parameter with no value counts as absent, as forms send them.
pub(crate) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given = pairs.filter(|pair| pair.split_once('=').is_some_and(|it| !it.1.is_empty()));
        let params = serde_urlencoded::from_str(&Vec::from_iter(given).join("&"));
        let refusal = |fault| Error::Invalid(format!("the query is not as expected: {fault}"));
        Ok(Self(params.map_err(refusal)?))
    }
}

/// `limit` is a whole number of MiB.
pub(super) async fn read_body(
    request: Request,
    noun: &str,
    limit: usize,
    patience: Duration,
) -> Result<Vec<u8>, Problem> {
    let give_up = Instant::now() + patience;
    let announced = request.body().size_hint().lower();
    let (mut chunks, mut body) = (request.into_body().into_data_stream(), Vec::new());
    while announced.max(body.len() as u64) <= limit as u64 {
        match timeout_at(give_up, chunks.try_next()).await {
            Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
            Ok(Ok(None)) => return Ok(body),
            Ok(Err(error)) => return Err(Problem(StatusCode::BAD_REQUEST, error.to_string())),
            Err(_) => {
                let detail = format!("{noun} must arrive within {} s", patience.as_secs());
                return Err(Problem(StatusCode::REQUEST_TIMEOUT, detail));
            }
        }
    }
    // An upload that is too large has as long to arrive as one that fits.
    discard(chunks, give_up);
    let detail = format!("{noun} is larger than the limit of {} MiB", limit / MIB);
    Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, detail))
}

/// Reads in the background and keeps nothing.
pub(super) fn discard(chunks: BodyDataStream, give_up: Instant) {
    if let Ok(runtime) = Handle::try_current() {
        let read_to_end = chunks.try_for_each(|_| std::future::ready(Ok(())));
        runtime.spawn(timeout_at(give_up, read_to_end));
    }
}
