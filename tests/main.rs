//! Every integration test, in one binary, because linking is slow.

mod cost;
mod kcl;
mod kinesis;
mod permits;
mod policies;
mod project;
mod scenarios;
mod simulation;
mod store;
mod support;

// The children that these tests run need flock(1) and /proc.
#[cfg(target_os = "linux")]
mod console;
#[cfg(target_os = "linux")]
mod copy;
#[cfg(target_os = "linux")]
mod deploy;
#[cfg(target_os = "linux")]
mod postgres;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod release;
#[cfg(target_os = "linux")]
mod routing;
#[cfg(target_os = "linux")]
mod transactions;
#[cfg(target_os = "linux")]
mod workers;
#[cfg(target_os = "linux")]
mod zookeeper;
