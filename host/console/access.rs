//! Tokens, roles and allowed hosts.

use std::fmt;
use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::extract::host_name;
use crate::{Error, Result};

const TOKEN_CHARS: std::ops::RangeInclusive<usize> = 16..=1_024;

/// Who may use the [`router`](crate::router).
///
/// By default there is no token, so whoever can connect can change the fleet, and only requests
/// for `localhost` or an IP address are answered. With a token, every request needs one.
///
/// The router does not own its connections, so unlike `leasehold serve` it cannot tell one account
/// of a machine from another. On a shared machine, set a token or put your own check before it.
#[derive(Clone, Default)]
#[must_use]
pub struct Access {
    admin: Option<TokenHash>,
    viewer: Option<TokenHash>,
    hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AccessRole {
    Viewer,
    Admin,
}

/// A token is kept and compared only as this hash.
#[derive(Clone)]
pub(crate) struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        let hash = Sha256::new().chain_update("leasehold pass\0").chain_update(token.trim());
        Self(hash.finalize().into())
    }

    /// Validates a configured token. No error message includes it.
    pub fn new(role: &str, token: &str) -> Result<Self> {
        let fault = if !token.trim().bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            "must be one line of printable ASCII"
        } else if !TOKEN_CHARS.contains(&token.trim().len()) {
            "must have 16 to 1,024 characters; `openssl rand -hex 24` makes one"
        } else {
            return Ok(Self::of(token));
        };
        Err(Error::Invalid(format!("the {role} token {fault}")))
    }

    pub fn from_bearer(headers: &HeaderMap) -> Option<Self> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Self::of(token))
    }

    pub fn matches(&self, known: Option<&Self>) -> bool {
        known.is_some_and(|known| self.0.ct_eq(&known.0).into())
    }
}

impl Access {
    /// A token that allows everything: 16 to 1,024 printable ASCII characters.
    pub fn admin_token(self, token: &str) -> Result<Self> {
        Ok(Self { admin: Some(distinct_hash("admin", token, self.viewer.as_ref())?), ..self })
    }

    /// A token that allows reading. With no admin token, no one can change anything.
    pub fn viewer_token(self, token: &str) -> Result<Self> {
        Ok(Self { viewer: Some(distinct_hash("viewer", token, self.admin.as_ref())?), ..self })
    }

    /// Another host name to answer to while there is no token, such as a reverse proxy's.
    pub fn allow_host(mut self, name: &str) -> Result<Self> {
        let refusal =
            || format!("{name:?} is not a valid host name; write one such as leases.example.com");
        self.hosts.push(host_name(name.trim()).ok_or_else(|| Error::Invalid(refusal()))?);
        Ok(self)
    }

    pub(crate) fn requires_token(&self) -> bool {
        self.admin.is_some() || self.viewer.is_some()
    }

    pub(super) fn role_of(&self, hash: Option<&TokenHash>) -> Option<AccessRole> {
        if !self.requires_token() || hash?.matches(self.admin.as_ref()) {
            return Some(AccessRole::Admin);
        }
        hash?.matches(self.viewer.as_ref()).then_some(AccessRole::Viewer)
    }

    /// Guards against DNS rebinding. The attacker's page has neither the token nor the cookie, so
    /// with a token any host is allowed.
    pub(super) fn allows_host(&self, host: &str) -> bool {
        self.requires_token()
            || host_name(host).is_some_and(|host| {
                host == "localhost" || host.parse::<IpAddr>().is_ok() || self.hosts.contains(&host)
            })
    }
}

fn distinct_hash(role: &str, token: &str, other: Option<&TokenHash>) -> Result<TokenHash> {
    let hash = TokenHash::new(role, token)?;
    if hash.matches(other) {
        return Err(Error::Invalid(format!("the {role} token must differ from the other role's")));
    }
    Ok(hash)
}

impl fmt::Debug for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Access").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
