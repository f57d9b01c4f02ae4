//! Shard permits: each holder gets the lowest free id of a pool.
