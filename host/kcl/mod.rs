//! Work on a lease table of the Kinesis Client Library.
