//! The stores, below the protocol.

mod contract;
mod dynamodb;
pub mod rows;
mod sqlite;
