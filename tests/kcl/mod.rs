//! Lease tables of the Kinesis Client Library.
