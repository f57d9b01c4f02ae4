//! Kinesis shards as leases.
