//! Every integration test, in one binary, because linking is slow.

mod scenarios;
mod simulation;
mod support;
