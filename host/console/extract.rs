//! Extractors for a request's body and query, with size and time limits.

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
const MAX_JSON_BYTES: usize = 2 * MIB;
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// JSON under any content type, as `curl -d` sends it. An empty body is an empty object.
pub(crate) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let bytes = read_body(request, "a JSON body", MAX_JSON_BYTES, BODY_TIMEOUT).await?;
        Ok(Self(parse_json(&bytes)?))
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let (text, _, false) = encoding_rs::UTF_8.decode(body) else {
        return Err(Error::Invalid("the body is not UTF-8; save it as that".into()));
    };
    let json = Some(text.trim()).filter(|it| !it.is_empty()).unwrap_or("{}");
    let invalid =
        |fault: String| Error::Invalid(format!("the body is not the JSON expected: {fault}"));
    // Serde would take a list for a struct's fields, in their order.
    if json.starts_with('[') {
        return Err(invalid("it is a list, and not an object".into()));
    }
    let mut input = serde_json::Deserializer::from_str(json);
    // This names the field at fault.
    let value =
        serde_path_to_error::deserialize(&mut input).map_err(|it| invalid(it.to_string()))?;
    input.end().map_err(|error| invalid(error.to_string()))?;
    Ok(value)
}

/// Without its port, or the brackets of an IPv6 address, and in lower case.
pub(crate) fn host_name(authority: &str) -> Option<String> {
    let authority = authority.parse::<Authority>().ok()?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

/// The query string. A parameter with no value counts as absent, as forms send them.
pub(crate) struct Params<T>(pub T);

impl<T> std::ops::Deref for Params<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given = pairs.filter(|pair| pair.split_once('=').is_some_and(|it| !it.1.is_empty()));
        let params = serde_urlencoded::from_str(&Vec::from_iter(given).join("&"));
        let invalid = |fault| Error::Invalid(format!("the query is not as expected: {fault}"));
        Ok(Self(params.map_err(invalid)?))
    }
}

/// `limit` is a whole number of MiB.
pub(super) async fn read_body(
    request: Request,
    noun: &str,
    limit: usize,
    timeout: Duration,
) -> Result<Vec<u8>, Problem> {
    let deadline = Instant::now() + timeout;
    let announced = request.body().size_hint().lower();
    let (mut chunks, mut body) = (request.into_body().into_data_stream(), Vec::new());
    while announced.max(body.len() as u64) <= limit as u64 {
        match timeout_at(deadline, chunks.try_next()).await {
            Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
            Ok(Ok(None)) => return Ok(body),
            Ok(Err(error)) => return Err(Problem(StatusCode::BAD_REQUEST, error.to_string())),
            Err(_) => {
                let detail = format!("{noun} must arrive within {} s", timeout.as_secs());
                return Err(Problem(StatusCode::REQUEST_TIMEOUT, detail));
            }
        }
    }
    // An upload that is too large has as long to arrive as one that fits.
    discard(chunks, deadline);
    let detail = format!("{noun} is larger than the limit of {} MiB", limit / MIB);
    Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, detail))
}

/// Drains the body in the background.
pub(super) fn discard(chunks: BodyDataStream, deadline: Instant) {
    if let Ok(runtime) = Handle::try_current() {
        let read_to_end = chunks.try_for_each(|_| std::future::ready(Ok(())));
        runtime.spawn(timeout_at(deadline, read_to_end));
    }
}
