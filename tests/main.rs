//! Every integration test, in one binary, because linking is slow.

mod simulation;
mod support;
