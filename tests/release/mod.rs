//! What each release stored and built, which every later one must open and run.
//!
//! A folder here is one release's fixture, and never changes once that release is out.
//! `tests/release/save.sh` makes that of this version.

mod items;
mod making;
mod nodes;
mod opening;
mod other_apps;
mod sql;

use std::path::{Path, PathBuf};

/// The `zone-aware` example, as that release's SDK built it.
const POLICY: &str = "policy.wasm";
const SQLITE: &str = "store.sqlite";
/// The same rows, as a scan of DynamoDB gives them.
const ITEMS: &str = "items.jsonl";
/// The same rows with their schema, as `pg_dump` gives them. 0.1.0 had no such store.
const SQL: &str = "postgres.sql";
/// The same rows, as ZooKeeper's nodes. 0.1.0 had no such store.
const NODES: &str = "nodes.jsonl";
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

fn fixtures_since_0_2() -> Vec<PathBuf> {
    let folders = Vec::from_iter(fixtures().into_iter().filter(|it| !it.ends_with("0.1.0")));
    assert!(!folders.is_empty());
    folders
}
