//! Who may look, and who may change the fleet.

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
#[derive(Clone, Default)]
#[must_use]
pub struct Access {
    admin: Option<Pass>,
    viewer: Option<Pass>,
    hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Viewer,
    Admin,
}

/// What a token is kept and compared as, and what a browser's cookie holds in its place.
#[derive(Clone)]
pub(crate) struct Pass([u8; 32]);

impl Pass {
    pub fn of(token: &str) -> Self {
        Self(
            Sha256::new()
                .chain_update("leasehold pass\0")
                .chain_update(token.trim())
                .finalize()
                .into(),
        )
    }

    /// For a token that a server is given. No refusal repeats it.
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

    /// That of a request's `Authorization: Bearer`.
    pub fn of_bearer(headers: &HeaderMap) -> Option<Self> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Self::of(token))
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }

    pub fn is(&self, known: Option<&Self>) -> bool {
        known.is_some_and(|known| self.0.ct_eq(&known.0).into())
    }
}

impl Access {
    /// A token that allows everything: 16 to 1,024 printable ASCII characters.
    pub fn admin_token(self, token: &str) -> Result<Self> {
        Ok(Self { admin: Some(new_pass("admin", token, self.viewer.as_ref())?), ..self })
    }

    /// A token that allows looking. With no admin token, no one can change anything.
    pub fn viewer_token(self, token: &str) -> Result<Self> {
        Ok(Self { viewer: Some(new_pass("viewer", token, self.admin.as_ref())?), ..self })
    }

    /// Another host name to answer to while there is no token, such as a reverse proxy's.
    pub fn allow_host(mut self, name: &str) -> Result<Self> {
        let refusal = || format!("{name:?} is no host name; write one such as leases.example.com");
        self.hosts.push(host_name(name.trim()).ok_or_else(|| Error::Invalid(refusal()))?);
        Ok(self)
    }

    pub(crate) fn needs_a_token(&self) -> bool {
        self.admin.is_some() || self.viewer.is_some()
    }

    pub(super) fn role_of(&self, pass: Option<&Pass>) -> Option<Role> {
        if !self.needs_a_token() || pass?.is(self.admin.as_ref()) {
            return Some(Role::Admin);
        }
        pass?.is(self.viewer.as_ref()).then_some(Role::Viewer)
    }

    /// A foreign name that resolves to this machine would make a foreign page's requests
    /// same-origin. Such a page has no token and is sent no cookie, so a token is enough.
    pub(super) fn answers_to(&self, host: &str) -> bool {
        self.needs_a_token()
            || host_name(host).is_some_and(|host| {
                host == "localhost" || host.parse::<IpAddr>().is_ok() || self.hosts.contains(&host)
            })
    }
}

fn new_pass(role: &str, token: &str, other: Option<&Pass>) -> Result<Pass> {
    let same = || Error::Invalid(format!("the {role} token must differ from the other role's"));
    Some(Pass::new(role, token)?).filter(|pass| !pass.is(other)).ok_or_else(same)
}

impl fmt::Debug for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Access").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
