//! Every integration test, in one binary, because linking is slow.

mod policies;
mod scenarios;
mod simulation;
mod support;
