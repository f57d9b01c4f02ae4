//! `leasehold policy new`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::cli::cannot;
use crate::cli::output::OutputFormat;
use crate::policy::STOCK;
use crate::{Error, PolicyName, Result};

const CONTRACT: &str = include_str!("../../../wit/policy.wit");

/// `template/sdk` links to the SDK's sources, because a package leaves out another crate's folder.
macro_rules! sdk {
    ($file:literal) => {
        (
            concat!("vendor/leasehold-policy/src/", $file),
            include_str!(concat!("template/sdk/", $file)),
        )
    };
}

const RUST_FILES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("README.md", include_str!("template/README.md")),
    (".cargo/config.toml", include_str!("template/config.toml")),
    (".gitignore", "/target\n"),
    ("src/lib.rs", include_str!("template/lib.rs")),
    ("vendor/leasehold-policy/wit/policy.wit", CONTRACT),
    ("vendor/leasehold-policy/Cargo.toml", include_str!("template/sdk.toml.in")),
    sdk!("decision.rs"),
    sdk!("export.rs"),
    sdk!("fleet.rs"),
    sdk!("lib.rs"),
    sdk!("settings.rs"),
    sdk!("shares.rs"),
    sdk!("snapshot.rs"),
];

/// Two of these link to `guest/examples/sticky-hash`.
const PYTHON_FILES: &[(&str, &str)] = &[
    ("README.md", include_str!("template/python/README.md")),
    (".gitignore", "/.venv\n/__pycache__\n/bindings\n/policy.wasm\n"),
    ("policy.py", include_str!("template/python/policy.py")),
    ("requirements.txt", include_str!("template/python/requirements.txt")),
    ("wit/policy.wit", CONTRACT),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The folder to make. Its last part names the policy
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// What the policy is written in
    #[arg(long, default_value = "rust", ignore_case = true)]
    language: Language,
}

#[derive(Serialize)]
struct Project<'a> {
    name: &'a str,
    folder: &'a str,
}

pub(super) fn run(Options { folder, language }: Options, format: OutputFormat) -> Result<()> {
    let (name, shown) = (name_of(&folder, language)?, folder.to_string_lossy());
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Invalid(format!(
            "{shown} exists and is not empty; choose another name"
        )));
    }
    let (files, source, steps) = match language {
        Language::Rust => (RUST_FILES, "src/lib.rs", include_str!("template/steps.txt")),
        Language::Python => (PYTHON_FILES, "policy.py", include_str!("template/python/steps.txt")),
    };
    for (file, template) in files {
        let text = (template.replace("{{name}}", &name).replace("{{steps}}", steps))
            .replace("\"sticky-hash\"", &format!("\"{name}\""))
            .replace("{{version}}", env!("CARGO_PKG_VERSION"));
        let file = folder.join(file);
        create(&file, &text).map_err(cannot(&format!("write {}", file.display())))?;
    }
    format.print(&Project { name: &name, folder: &shown }, |_| {
        let folder = shlex::try_quote(&shown).unwrap_or_default();
        format!("The policy {name} is `plan` in {source}. To try it:\n\n    cd {folder}\n{steps}")
    });
    Ok(())
}

/// A name that serves for an upload, and in Rust for a cargo package.
fn name_of(folder: &Path, language: Language) -> Result<PolicyName> {
    let name = PolicyName::new(folder.file_name().unwrap_or_default().to_string_lossy())?;
    let suits_cargo = !name.contains('.') && name.starts_with(|it: char| it.is_ascii_alphabetic());
    let fault = if language == Language::Rust && !suits_cargo {
        "cannot name a cargo package; start with a letter, and use no '.'"
    } else if &*name == "leasehold-policy" || STOCK.iter().any(|stock| stock.name == name) {
        "is taken by Leasehold; choose another name"
    } else {
        return Ok(name);
    };
    Err(Error::Invalid(format!("{name} {fault}")))
}

fn create(file: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::File::create_new(file)?.write_all(text.as_bytes())
}
