//! Writing, trying, swapping and containing policies.

mod authoring;
mod command_line;
mod life_cycle;
mod rest;
mod rig;
mod sandbox;
mod severable;
mod simulation;
mod toolchains;
