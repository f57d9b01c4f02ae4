//! The HTTP client for every call to AWS.

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use aws_smithy_runtime_api::client::http::SharedHttpClient;

use super::renewing_client::RenewingClient;
use crate::error::{StoreError, StoreResult};

/// Each client has its own pool, whose connections run on the runtime that first uses them.
pub(crate) fn new_http_client() -> SharedHttpClient {
    SharedHttpClient::new(RenewingClient::new(new_pool))
}

fn new_pool() -> SharedHttpClient {
    // An invalid proxy was refused when the configuration was loaded.
    let proxy = https_proxy().ok().flatten();
    Builder::new().build_with_connector_fn(move |settings, _| {
        let mut connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned()).set_proxy_config(proxy.clone());
        connector.build()
    })
}

/// `HTTP_PROXY` and `ALL_PROXY` are not read. The credential endpoints of EC2, ECS and EKS use plain
/// HTTP, and must not be reached through a proxy.
pub(super) fn https_proxy() -> StoreResult<Option<ProxyConfig>> {
    let Some(url) = variable("HTTPS_PROXY") else { return Ok(None) };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    // The value may hold a password, so neither it nor the error is kept.
    let proxy = ProxyConfig::https(url).map_err(|_| {
        StoreError::unusable("HTTPS_PROXY is not valid; write it as http://HOST:PORT")
    })?;
    Ok(Some(proxy.no_proxy(variable("NO_PROXY").unwrap_or_default())))
}

/// An environment variable, named in upper case or else in lower case.
fn variable(name: &str) -> Option<String> {
    let values = [name, &name.to_lowercase()].map(|name| std::env::var(name).unwrap_or_default());
    values.iter().map(|value| value.trim()).find(|value| !value.is_empty()).map(str::to_owned)
}
