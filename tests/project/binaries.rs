//! `cargo install --git URL` searches the whole repository, and needs to find one binary.

use super::{files, read, root};

#[test]
fn only_the_root_package_has_a_binary() {
    let manifests = ["guest", "tests"].map(|folder| files(&root().join(folder), "toml")).concat();
    let manifests = Vec::from_iter(manifests.iter().filter(|it| it.ends_with("Cargo.toml")));
    assert!(manifests.len() > 3, "{manifests:?}");
    for manifest in manifests {
        let has_binary = read(manifest).contains("[[bin]]")
            || ["src/main.rs", "src/bin"].iter().any(|it| manifest.with_file_name(it).exists());
        assert!(!has_binary, "{} has a binary", manifest.display());
    }
}
