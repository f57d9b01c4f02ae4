//! Reads and writes component, snapshot and trace files.

use std::path::Path;
use std::sync::Arc;

use crate::cli::cannot;
use crate::cli::input::{read, read_text};
use crate::cli::output::note;
use crate::info::Snapshot;
use crate::policy::{MAX_COMPONENT_BYTES, Policy, Sandbox};
use crate::policy_simulator::{Trace, Workload};
use crate::{Error, Result};

const MAX_SNAPSHOT_BYTES: usize = 512 << 20;
const MAX_TRACE_BYTES: usize = 256 << 20;

pub(super) fn read_component(file: &Path) -> Result<Vec<u8>> {
    let component = read(file, MAX_COMPONENT_BYTES)?;
    if (2 << 20..=MAX_COMPONENT_BYTES).contains(&component.len()) {
        note("This component is large; allow a second or two for each MiB.");
    }
    Ok(component)
}

pub(super) fn compile(file: &Path) -> Result<Arc<Policy>> {
    Ok(Sandbox::shared().compile(&read_component(file)?)?)
}

pub(super) fn read_snapshot(file: &Path) -> Result<Workload> {
    parse_snapshot(&read_text(file, MAX_SNAPSHOT_BYTES)?).and_then(Workload::restore).map_err(
        |fault| Error::Invalid(format!("{} is not a usable snapshot: {fault}", file.display())),
    )
}

pub(super) fn read_trace(file: &Path) -> Result<Trace> {
    Trace::parse(&read_text(file, MAX_TRACE_BYTES)?).map_err(|fault| unusable_trace(file, &fault))
}

pub(super) fn unusable_trace(file: &Path, fault: &str) -> Error {
    Error::Invalid(format!("{} is not a usable trace: {fault}", file.display()))
}

fn parse_snapshot(text: &str) -> Result<Snapshot, String> {
    serde_json::from_str(text).map_err(|error| {
        if error.is_data() { error.to_string() } else { format!("it is not valid JSON: {error}") }
    })
}

pub(super) fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(file, bytes).map_err(cannot(&format!("write {}", file.display())))
}
