//! The loopback HTTP API through which the supervisor's children and sidecar clients use a lease.

mod connections;
mod holdings;
mod secret;
mod server;

pub(crate) use self::holdings::HoldingRegistry;
pub(crate) use self::secret::Secret;
pub(crate) use self::server::LocalServer;
