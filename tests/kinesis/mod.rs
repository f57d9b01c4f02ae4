//! Leases for a stream's shards, and the reading of their records.

#[cfg(target_os = "linux")]
mod children;
#[cfg(target_os = "linux")]
mod fan_out;
#[cfg(target_os = "linux")]
pub mod flow;
mod keys;
#[cfg(target_os = "linux")]
mod lag;
#[cfg(target_os = "linux")]
mod ministack;
mod moto;
mod reading;
mod replay;
#[cfg(target_os = "linux")]
mod replay_commands;
pub mod rig;
mod service_limits;
#[cfg(target_os = "linux")]
mod shard_end;
pub mod standin;
