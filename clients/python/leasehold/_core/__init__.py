"""The rules and the protocol, with no I/O. Both kinds of worker are built on them."""
