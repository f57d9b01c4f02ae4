//! What the DynamoDB and Kinesis clients share: settings, credentials and the HTTP client.

mod credentials;
mod http;
mod renewing_client;

use aws_config::{BehaviorVersion, SdkConfig};

use self::credentials::CredentialsCache;
use self::http::https_proxy;
pub(crate) use self::http::new_http_client;
use crate::error::StoreResult;

/// The `expect` message for an SDK builder whose required fields are all set.
pub(crate) const COMPLETE: &str = "every required field is set";
/// The credentials are refreshed after this error, so a later call may succeed.
pub(crate) const EXPIRED_TOKEN: &str = "ExpiredTokenException";

/// The SDK learns AWS's time from such a reply, and signs the client's next call with it.
pub(crate) fn is_clock_skew(message: &str) -> bool {
    ["Signature expired", "Signature not yet current"].iter().any(|it| message.starts_with(it))
}

/// The caller's settings, or else the standard ones.
pub(crate) async fn load_config(given: Option<SdkConfig>) -> StoreResult<SdkConfig> {
    https_proxy()?;
    let loader = || aws_config::defaults(BehaviorVersion::latest()).http_client(new_http_client());
    Ok(match given {
        Some(config) => config,
        None => Box::pin(loader().load()).await,
    })
}

/// Waits for the first credentials. No client that is made from the result waits for later ones.
pub(crate) async fn with_credentials(config: &SdkConfig) -> StoreResult<SdkConfig> {
    let cache = CredentialsCache::start(config.credentials_provider()).await?;
    Ok(config.to_builder().identity_cache(cache).build())
}
