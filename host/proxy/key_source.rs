//! Where in a request its key is: the value of `--key`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use cookie::Cookie;
use http::request::Parts;
use http::{HeaderName, header};
use percent_encoding::percent_decode_str;

const FORMS: &str =
    "write header:NAME, path:INDEX, query:NAME or cookie:NAME; the first segment of a path is 0";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeySource {
    Header(HeaderName),
    Path(usize),
    Query(String),
    Cookie(String),
}

impl KeySource {
    /// The error says what is wrong with the request.
    pub(super) fn find(&self, request: &Parts) -> Result<String, String> {
        let mut values = self.values(request);
        values.dedup();
        match &values[..] {
            [Some(text)] if !text.is_empty() => Ok(text.to_string()),
            [] | [Some(_)] => Err(format!("this request has no key; put it in {self}")),
            [None] => Err(format!("{self} is not UTF-8")),
            // The worker might read the other one.
            _ => Err(format!("{self} is given more than once, with different values")),
        }
    }

    /// `None` stands for one that is not UTF-8.
    fn values<'a>(&self, request: &'a Parts) -> Vec<Option<Cow<'a, str>>> {
        let decode = |text| percent_decode_str(text).decode_utf8().ok();
        let decode_form = |text: &str| {
            let spaced = text.replace('+', " ");
            Some(Cow::Owned(percent_decode_str(&spaced).decode_utf8().ok()?.into_owned()))
        };
        match self {
            Self::Header(name) => (request.headers.get_all(name).iter())
                .map(|value| str::from_utf8(value.as_bytes()).ok().map(Cow::from))
                .collect(),
            Self::Path(index) => {
                let segment = request.uri.path().split('/').skip(1).nth(*index);
                Vec::from_iter(segment.map(decode))
            }
            Self::Query(name) => (request.uri.query().unwrap_or_default().split('&'))
                .filter_map(|pair| pair.split_once('='))
                .filter(|(given, _)| decode_form(given).is_some_and(|given| given == *name))
                .map(|(_, value)| decode_form(value))
                .collect(),
            Self::Cookie(name) => (request.headers.get_all(header::COOKIE).iter())
                .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
                .filter_map(|pair| Cookie::parse(str::from_utf8(pair).ok()?).ok())
                .filter(|cookie| cookie.name() == name)
                .map(|cookie| {
                    let value = percent_decode_str(cookie.value_trimmed()).decode_utf8().ok()?;
                    Some(Cow::Owned(value.into_owned()))
                })
                .collect(),
        }
    }
}

impl FromStr for KeySource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once(':').ok_or(FORMS)?;
        match (kind.trim().to_lowercase().as_str(), name.trim()) {
            (_, "") => Err(FORMS),
            ("header", name) => {
                name.parse().map(Self::Header).map_err(|_| "that is not a header's name")
            }
            ("path", index) => index.parse().map(Self::Path).map_err(|_| FORMS),
            ("query", name) => Ok(Self::Query(name.into())),
            ("cookie", name) => Ok(Self::Cookie(name.into())),
            _ => Err(FORMS),
        }
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(out, "the header {name}"),
            Self::Path(index) => write!(out, "segment {index} of the path, counting from 0"),
            Self::Query(name) => write!(out, "the query parameter {name}"),
            Self::Cookie(name) => write!(out, "the cookie {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(source: &str, uri: &str, headers: &[(&str, &[u8])]) -> String {
        let request = http::Request::get(uri);
        let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value));
        let source: KeySource = source.parse().unwrap();
        source.find(&request.body(()).unwrap().into_parts().0).unwrap_or_else(|fault| fault)
    }

    #[test]
    fn each_source_gives_the_same_key() {
        let cookies = b"x=\xff; Room=no; room=\"%C3%A9 1\"";
        let found = [
            find(" Header: X-Room ", "/", &[("x-room", "é 1".as_bytes())]),
            find("path:1", "/rooms/%C3%A9%201/messages?room=no", &[]),
            find("query:room", "/?rooms=no&room=%C3%A9+1&room=%C3%A9%201", &[]),
            find("cookie:room", "/", &[("cookie", b"y=1"), ("cookie", cookies)]),
        ];
        assert_eq!(found, ["é 1"; 4]);
    }

    #[test]
    fn a_missing_or_ambiguous_key_is_named_as_such() {
        for (fault, words) in [
            (find("path:1", "/rooms/", &[]), "no key; put it in segment 1"),
            (find("path:0", "/%ff", &[]), "is not UTF-8"),
            (find("query:room", "/?room=", &[]), "no key"),
            (find("query:room", "/?room=a&r%6Fom=b", &[]), "more than once"),
            (find("header:room", "/", &[("room", b"a"), ("room", b"b")]), "more than once"),
        ] {
            assert!(fault.contains(words), "{fault}");
        }
        for source in ["room", "header:", "header:a b", "path:-1", "body:room"] {
            assert!(source.parse::<KeySource>().is_err(), "{source}");
        }
    }
}
