//! `leasehold policy new`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::cli::cannot;
use crate::cli::output::OutputFormat;
use crate::policy::STOCK;
use crate::{Error, PolicyName, Result};

const STEPS: &str = include_str!("template/steps.txt");

/// `template/sdk` links to the SDK's sources, because a package leaves out another crate's folder.
macro_rules! sdk {
    ($file:literal) => {
        (
            concat!("vendor/leasehold-policy/src/", $file),
            include_str!(concat!("template/sdk/", $file)),
        )
    };
}

const FILES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("README.md", include_str!("template/README.md")),
    (".cargo/config.toml", include_str!("template/config.toml")),
    (".gitignore", "/target\n"),
    ("src/lib.rs", include_str!("template/lib.rs")),
    ("vendor/leasehold-policy/wit/policy.wit", include_str!("../../../wit/policy.wit")),
    ("vendor/leasehold-policy/Cargo.toml", include_str!("template/sdk.toml.in")),
    sdk!("decision.rs"),
    sdk!("export.rs"),
    sdk!("fleet.rs"),
    sdk!("lib.rs"),
    sdk!("settings.rs"),
    sdk!("shares.rs"),
    sdk!("snapshot.rs"),
];

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The folder to make. Its last part names the policy
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

#[derive(Serialize)]
struct Project<'a> {
    name: &'a str,
    folder: &'a str,
}

pub(super) fn run(Options { folder }: Options, format: OutputFormat) -> Result<()> {
    let (name, shown) = (name_of(&folder)?, folder.to_string_lossy());
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Invalid(format!(
            "{shown} exists and is not empty; choose another name"
        )));
    }
    for (file, template) in FILES {
        let text = (template.replace("{{name}}", &name).replace("{{steps}}", STEPS))
            .replace("{{version}}", env!("CARGO_PKG_VERSION"));
        let file = folder.join(file);
        create(&file, &text).map_err(cannot(&format!("write {}", file.display())))?;
    }
    format.print(&Project { name: &name, folder: &shown }, |_| {
        let folder = shlex::try_quote(&shown).unwrap_or_default();
        format!("The policy {name} is `plan` in src/lib.rs. To try it:\n\n    cd {folder}\n{STEPS}")
    });
    Ok(())
}

/// A name that serves for both a cargo package and an upload.
fn name_of(folder: &Path) -> Result<PolicyName> {
    let name = PolicyName::new(folder.file_name().unwrap_or_default().to_string_lossy())?;
    let fault = if name.contains('.') || !name.starts_with(|it: char| it.is_ascii_alphabetic()) {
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
