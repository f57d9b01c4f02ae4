//! The files in `deploy/`, the tables that must not be deployed on, and access to AWS.

mod credentials;
mod files;
mod global_tables;
mod https_proxy;
mod identity;
mod kcl_roles;
mod roles;

/// The text of a file, by its path from the project's root.
fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
