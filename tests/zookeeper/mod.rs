//! The ZooKeeper store, on real servers.

mod access;
mod bad_input;
mod consistency;
mod faults;
mod fleet;
mod hints;
mod nodes;
mod rig;
mod server;
mod tls;

pub use self::rig::plain_client;
pub use self::server::ZooKeeper;
