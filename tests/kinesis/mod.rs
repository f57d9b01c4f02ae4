//! Leases for a stream's shards, and the reading of their records.

#[cfg(target_os = "linux")]
mod children;
#[cfg(target_os = "linux")]
mod flow;
mod keys;
mod moto;
mod reading;
pub mod rig;
pub mod standin;
