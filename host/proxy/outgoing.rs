//! Turning a caller's request into one for a worker, and the worker's response into the caller's.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Uri, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use super::replay::Replay;
use crate::Key;
use crate::routing::{Holder, headers};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const MAX_HOPS: usize = 32;

/// The head of a request, as every attempt sends it.
pub(super) struct Outgoing {
    method: Method,
    target: PathAndQuery,
    headers: HeaderMap,
    /// The caller's connection, if it asks for a WebSocket.
    pub upgrade: Option<OnUpgrade>,
}

/// gRPC-Web has its own media types, and needs no HTTP/2.
pub(super) fn is_grpc(request: &Parts) -> bool {
    let media_type = request.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let rest = media_type.and_then(|it| it.strip_prefix(b"application/grpc"));
    request.version == Version::HTTP_2 && rest.is_some_and(|rest| !rest.starts_with(b"-"))
}

impl Outgoing {
    /// `None` for a request that names no path, such as CONNECT. A host that the request names is
    /// passed on as text, and never connected to.
    pub fn new(request: Parts, caller: HeaderValue) -> Option<Self> {
        let Parts { method, uri, version, mut headers, mut extensions, .. } = request;
        let target = uri.path_and_query().filter(|_| method != Method::CONNECT)?.clone();
        // After an upgrade to h2c, a caller could send the worker any headers.
        let is_websocket = has_token(&headers, header::UPGRADE, "websocket");
        let upgrade = if is_websocket { extensions.remove::<OnUpgrade>() } else { None };
        let takes_trailers = has_token(&headers, header::TE, "trailers");
        remove_hop_by_hop_headers(&mut headers);
        remove_reserved_headers(&mut headers);
        if upgrade.is_some() {
            ask_for_websocket(&mut headers);
        }
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if let Some(authority) = uri.authority() {
            headers.insert(header::HOST, authority.as_str().parse().ok()?);
        }
        if version == Version::HTTP_2 {
            join_lines(&mut headers, header::COOKIE, b"; ");
        }
        if headers.append(FORWARDED_FOR, caller) {
            join_lines(&mut headers, FORWARDED_FOR, b", ");
        }
        Some(Self { method, target, headers, upgrade })
    }

    /// Each router adds its caller to `X-Forwarded-For`, so a loop through any of them lengthens it.
    pub fn has_looped(&self) -> bool {
        let callers = self.headers.get(FORWARDED_FOR).map_or(&[][..], HeaderValue::as_bytes);
        callers.split(|&byte| byte == b',').count() > MAX_HOPS
    }

    pub fn to_holder(&self, key: &Key, holder: &Holder, body: Replay) -> Request<Replay> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.target.clone().into();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(headers::KEY, headers::encode_key(key));
        request.headers_mut().insert(headers::TOKEN, holder.token.get().into());
        request
    }
}

pub(super) fn frame_as_http1(request: &mut Request<Replay>, worker: &Authority) {
    // hyper sends no body of unknown length with a GET, unless it is told to.
    if request.body().size_hint().exact().is_none() {
        request
            .headers_mut()
            .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if !request.headers().contains_key(header::HOST) {
        request.headers_mut().extend(worker.as_str().parse().ok().map(|it| (header::HOST, it)));
    }
}

pub(super) fn frame_as_http2(request: &mut Request<Replay>, worker: &Authority) {
    let host = request.headers_mut().remove(header::HOST);
    let named = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let mut uri = request.uri().clone().into_parts();
    (uri.scheme, uri.authority) =
        (Some(Scheme::HTTP), Some(named.unwrap_or_else(|| worker.clone())));
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = Version::HTTP_2;
}

pub(super) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// A worker trusts these. Some servers read `_` as `-`.
pub(super) fn remove_reserved_headers(headers: &mut HeaderMap) {
    remove_where(headers, |name| name.starts_with("leasehold-") || name.starts_with("leasehold_"));
}

/// Those that concern one connection alone, by RFC 9110. The proxy answers `Expect` by itself.
pub(super) fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    const ALWAYS: [&str; 7] = [
        "connection",
        "expect",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let named = Vec::from_iter(tokens(headers, header::CONNECTION).map(str::to_ascii_lowercase));
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    remove_where(headers, |name| {
        ALWAYS.contains(&name)
            || named.iter().any(|it| it == name)
            || (is_chunked && name == "content-length")
    });
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| unwanted(name.as_str())).cloned()) {
        headers.remove(name);
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|given| given.eq_ignore_ascii_case(token))
}

fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let lines = Vec::from_iter(headers.get_all(&name).iter().map(HeaderValue::as_bytes));
    if lines.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&lines.join(separator))
    {
        headers.insert(name, joined);
    }
}
