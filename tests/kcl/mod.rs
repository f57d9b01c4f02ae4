//! Watching, joining and steering a fleet of the Kinesis Client Library.

pub mod command_line;
mod health;
mod holding;
mod java;
mod joining;
mod latest;
mod leading;
mod peer;
pub mod rig;
mod shards;
mod table_move;
mod transfer;
mod watching;
