//! Every integration test, in one binary, because linking is slow.

mod policies;
mod scenarios;
mod simulation;
mod support;

// The children that these tests run need flock(1) and /proc.
#[cfg(target_os = "linux")]
mod processes;
mod store;
