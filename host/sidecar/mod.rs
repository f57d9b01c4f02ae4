//! A local HTTP API through which one process holds many leases.
