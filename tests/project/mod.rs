//! The code and its manual, as they lie in the checkout.

mod binaries;
mod layers;
mod links;

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// The files at or below `path` that have this extension. It follows no symbolic link.
fn files(path: &Path, extension: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.is_symlink() => Vec::new(),
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path(), extension)).collect(),
        Err(_) if path.extension().is_some_and(|it| it == extension) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}
