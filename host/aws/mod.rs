//! What the DynamoDB and Kinesis clients share: settings, credentials and the HTTP client.

mod config;
mod credentials;
mod http;

pub(crate) use self::config::{load_config, with_credentials};
pub(crate) use self::http::new_http_client;

/// The `expect` message for an SDK builder whose required fields are all set.
pub(crate) const COMPLETE: &str = "every required field is set";
/// The credentials are refreshed after this error, so a later call may succeed.
pub(crate) const EXPIRED_TOKEN: &str = "ExpiredTokenException";

/// The SDK learns AWS's time from such a reply, and signs the client's next call with it.
pub(crate) fn is_clock_skew(message: &str) -> bool {
    ["Signature expired", "Signature not yet current"].iter().any(|it| message.starts_with(it))
}
