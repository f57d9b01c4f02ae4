//! The HTTP API by which another process on this machine speaks for a lease that is held for it.
//! The supervisor offers it to its children, and the sidecar to its clients.

mod holdings;
mod secret;
mod server;

pub(crate) use self::holdings::Holdings;
pub(crate) use self::secret::Secret;
pub(crate) use self::server::LocalServer;
