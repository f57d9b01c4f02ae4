"""A test of the clock rules, for a client of the sidecar in any language."""
