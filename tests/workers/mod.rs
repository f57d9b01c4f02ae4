//! Children, the sidecar, and workers in other languages.
