//! Where a lease's holder takes requests.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::uri::{Authority, Uri};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Error, Result};

const MAX_BYTES: usize = 256;
const SCHEMES: [&str; 3] = ["http", "https", "h2c"];

/// Where a holder takes requests: a scheme, a host and a port, such as `http://10.0.0.7:8080`.
// A stored one is not checked again, so that a later release's scheme leaves its lease readable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct Address(SmolStr);

impl Address {
    /// The scheme is `http` if it is left out, and may also be `https`, or `h2c` for a server that
    /// speaks only HTTP/2.
    pub fn new(text: impl AsRef<str>) -> Result<Self> {
        normalize(text.as_ref().trim()).map(|url| Self(url.into())).map_err(|fault| {
            Error::Invalid(format!("the address {fault}; write it like http://10.0.0.7:8080"))
        })
    }

    /// The URL, in lower case and with no final slash.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn normalize(text: &str) -> Result<String, &'static str> {
    let text = text.to_ascii_lowercase();
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", &text));
    let has_scheme = rest.len() < text.len();
    let url = format!("{scheme}://{}", rest.strip_suffix('/').unwrap_or(rest));
    if url.len() > MAX_BYTES {
        return Err("is longer than 256 bytes");
    } else if !SCHEMES.contains(&scheme) {
        return Err("has a scheme other than http, https and h2c");
    }
    let uri: Uri = url.parse().map_err(|_| "is not a URL")?;
    let authority = uri.authority().ok_or("is not a URL")?;
    if url != format!("{scheme}://{authority}") || authority.as_str().contains('@') {
        return Err("has more than a scheme, a host and a port");
    }
    check_host_and_port(authority, has_scheme).map(|()| url)
}

/// Only a URL may leave its port out.
fn check_host_and_port(authority: &Authority, has_scheme: bool) -> Result<(), &'static str> {
    let host = authority.host().trim_matches(['[', ']']);
    let has_port = authority.as_str() != authority.host();
    let is_numeric = host.bytes().all(|it| it.is_ascii_digit() || it == b'.');
    // A port alone would pass for a host.
    if host.bytes().all(|it| it.is_ascii_digit()) {
        Err("has no host")
    } else if is_numeric && host.parse::<IpAddr>().is_err() {
        Err("has a host that is neither a name nor an IP address")
    } else if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        Err("is one to listen on, and callers need one to connect to")
    } else if (has_port || !has_scheme) && authority.port_u16().is_none_or(|port| port == 0) {
        Err("has no port from 1 to 65535")
    } else {
        Ok(())
    }
}

impl FromStr for Address {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_type_it() {
        for text in ["http://rooms:80", "rooms:80", " HTTP://Rooms:80/\r\n"] {
            assert_eq!(Address::new(text).unwrap().as_str(), "http://rooms:80");
        }
        for text in ["h2c://[::1]:50051", "https://rooms.example"] {
            assert_eq!(Address::new(text).unwrap().as_str(), text);
        }
    }

    #[test]
    fn one_that_no_caller_could_use_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "not a URL"),
            ("two words:80", "not a URL"),
            ("8080", "no host"),
            (":8080", "no host"),
            ("0.0.0.0:8080", "to listen on"),
            ("http://[::]:8080", "to listen on"),
            ("127.0.0.1.80", "neither a name nor"),
            ("127.0.0:80", "neither a name nor"),
            ("127.0.0.1", "no port"),
            ("rooms:", "no port"),
            ("rooms:0", "no port"),
            ("rooms:70000", "no port"),
            ("rooms:80/api", "more than"),
            ("rooms:80?a", "more than"),
            ("rooms:80#a", "more than"),
            ("http://user:secret@rooms:80", "more than"),
            ("file://rooms", "scheme"),
        ] {
            let refusal = Address::new(text).unwrap_err().to_string();
            assert!(refusal.contains(cause) && !refusal.contains("secret"), "{text}: {refusal}");
        }
    }
}
