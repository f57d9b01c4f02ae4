//! The cookie that carries a session's id.

use axum::http::{HeaderMap, Uri, header};
use cookie::{Cookie, CookieBuilder, SameSite};
use uuid::Uuid;

use super::sessions::SESSION_LIFETIME;

const NAME_PREFIX: &str = "leasehold-session-";

/// A browser also sends the cookies of other consoles on the same host.
pub(super) fn ids_in(headers: &HeaderMap) -> Vec<Uuid> {
    let lines = headers.get_all(header::COOKIE).iter();
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = lines.flat_map(Cookie::split_parse).flatten();
    let ours = cookies.filter(|cookie| cookie.name().starts_with(NAME_PREFIX));
    ours.filter_map(|cookie| cookie.value().parse().ok()).collect()
}

/// The value of `Set-Cookie`, in answer to a request with these headers.
pub(super) fn setting(headers: &HeaderMap, id: Uuid) -> String {
    let lifetime = cookie::time::Duration::seconds(SESSION_LIFETIME.as_secs().cast_signed());
    cookie_for(headers, id.simple().to_string()).max_age(lifetime).to_string()
}

pub(super) fn removal(headers: &HeaderMap) -> String {
    cookie_for(headers, String::new()).removal().to_string()
}

/// Cookies ignore ports, so the name has the port that the browser sees. With no path, a cookie
/// holds for the folder of the route that sets it, wherever that is mounted.
fn cookie_for(headers: &HeaderMap, value: String) -> CookieBuilder<'static> {
    let uri_in = |name| Uri::try_from(headers.get(name)?.as_bytes()).ok();
    let origin = uri_in(header::ORIGIN).or_else(|| uri_in(header::HOST)).unwrap_or_default();
    let secure = origin.scheme_str() == Some("https");
    let port = origin.port_u16().unwrap_or(if secure { 443 } else { 80 });
    Cookie::build((format!("{NAME_PREFIX}{port}"), value))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(secure)
}
