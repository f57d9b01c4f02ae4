//! The AWS settings that DynamoDB and Kinesis clients are made from.

use aws_config::{BehaviorVersion, SdkConfig};

use super::credentials::CredentialsCache;
use super::http::{https_proxy, new_http_client};
use crate::error::StoreResult;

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
