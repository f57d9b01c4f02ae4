//! Writing, trying, swapping and containing policies.

mod authoring;
mod command_line;
#[cfg(target_os = "linux")]
mod compiler_process;
mod life_cycle;
mod limits;
mod real_load;
mod requirements;
mod rest;
pub mod rig;
mod sandbox;
mod severable;
mod simulation;
mod toolchains;
mod traces;
