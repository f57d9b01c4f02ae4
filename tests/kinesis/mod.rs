//! Leases for a stream's shards, and the reading of their records.

pub mod standin;
