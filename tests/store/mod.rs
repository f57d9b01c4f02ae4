//! The stores, below the protocol.

mod contract;
mod dynamodb;
mod rows;
mod sqlite;
