//! What each release stored and built, which every later one must open and run.
//!
//! A folder here is one release's fixture, and never changes once that release is out.

mod items;
mod making;
mod opening;

use std::path::{Path, PathBuf};

/// The `zone-aware` example, as that release's SDK built it.
const POLICY: &str = "policy.wasm";
const SQLITE: &str = "store.sqlite";
/// The same rows, as a scan of DynamoDB gives them.
const ITEMS: &str = "items.jsonl";
/// What that release's commands showed of them.
const SHOWN: &str = "shown.json";

fn fixture_of(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release").join(release)
}

fn fixtures() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(fixture_of("")).unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!folders.is_empty());
    folders
}
