//! Reads operator input: files, labels, tokens and confirmations.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use super::output::note;
use crate::{Error, Result};

const MAX_TOKEN_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Confirmation {
    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
}

impl Confirmation {
    /// Reads from the terminal itself, since standard input may be a list of keys.
    pub fn ask(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let terminal = File::open("/dev/tty").ok().filter(|_| std::io::stderr().is_terminal());
        let Some(terminal) = terminal else {
            note(question);
            return Err(Error::Invalid(
                "there is no terminal to ask; add --yes to go ahead".into(),
            ));
        };
        note(format!("{question} [y/N]"));
        let answer = BufReader::new(terminal).lines().next().and_then(Result::ok);
        match answer.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::Conflict("declined, so nothing was changed".into())),
        }
    }
}

/// `-` is standard input. Reads at most one byte past the limit, so that the caller can detect it.
pub(super) fn read(file: &Path, limit: usize) -> Result<Vec<u8>> {
    let source: std::io::Result<Box<dyn Read>> = match file.to_str() {
        Some("-") => Ok(Box::new(std::io::stdin())),
        _ => File::open(file).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Invalid(format!("cannot read {}: {error}", file.display())))?;
    Ok(bytes)
}

/// `limit` is a whole number of MiB.
pub(super) fn read_text(file: &Path, limit: usize) -> Result<String> {
    let bytes = read(file, limit)?;
    if bytes.len() > limit {
        return Err(invalid(file, &format!("it is larger than the limit of {} MiB", limit >> 20)));
    }
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
        return Err(invalid(file, "it is not UTF-8; save it as that"));
    };
    Ok(text.into_owned())
}

/// There is no flag for a token itself, because every account can read a command line.
/// An empty variable counts as a token, so that a secret that failed to load does not disable auth.
pub(super) fn token(variable: &str, file: Option<&Path>) -> Result<Option<String>> {
    match (std::env::var_os(variable), file) {
        (Some(_), Some(_)) => Err(Error::Invalid(format!("give {variable} or its file, not both"))),
        (None, Some(file)) => read_text(file, MAX_TOKEN_FILE_BYTES).map(Some),
        (token, None) => Ok(token.map(|token| token.to_string_lossy().into_owned())),
    }
}

pub(super) fn invalid(file: &Path, fault: &str) -> Error {
    let name = if file == "-" { Path::new("standard input") } else { file };
    Error::Invalid(format!("{}: {fault}", name.display()))
}

pub(super) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name and a value, such as zone=a")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
