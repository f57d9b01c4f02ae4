//! The headers that name a request's lease.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::names::Key;

pub(crate) const KEY: HeaderName = HeaderName::from_static("leasehold-key");
pub(crate) const TOKEN: HeaderName = HeaderName::from_static("leasehold-token");

/// With every byte outside ASCII. Servers trim spaces, and differ on those bytes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(crate) fn encode_key(key: &Key) -> HeaderValue {
    let encoded = Cow::from(utf8_percent_encode(key, ESCAPED));
    HeaderValue::from_str(&encoded).expect("it is visible ASCII")
}

pub(crate) fn decode_key(value: &HeaderValue) -> Option<Cow<'_, str>> {
    percent_decode(value.as_bytes()).decode_utf8().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_survives_a_header_and_a_plain_one_looks_the_same() {
        for text in [" 100%41 ", "東京/1", "a+b"] {
            assert_eq!(decode_key(&encode_key(&Key::new(text).unwrap())).unwrap(), text);
        }
        assert_eq!(encode_key(&Key::new("rooms/a-1").unwrap()), "rooms/a-1");
    }
}
