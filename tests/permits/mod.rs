//! Shard permits.
