//! Reading a list of keys, with their labels if its format has any.

mod csv;
mod json_lines;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::admin::operation::nonblank_lines;
use crate::admin::{KeyList, LabelEdit, MAX_LEASES};
use crate::cli::input::{invalid, read_text};
use crate::names::check_labels;
use crate::{Admin, Key, Labels, Result};

const MAX_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum ListFormat {
    /// One key a line
    Lines,
    /// A column `key`, and one for each label
    #[value(alias = "tsv")]
    Csv,
    /// An object a line, with `key` and its labels
    #[value(alias = "ndjson")]
    Jsonl,
}

#[derive(Clone, Copy, clap::Args)]
pub(super) struct FormatOption {
    /// How the list is written [default: by the file's extension, or else lines]
    #[arg(long, ignore_case = true)]
    format: Option<ListFormat>,
}

#[derive(Debug, PartialEq)]
pub(super) struct KeyFile {
    format: ListFormat,
    pub keys: KeyList,
}

/// What one line of a list says, with its number.
type Line = (usize, Result<(Key, LabelEdit), String>);

impl FormatOption {
    /// `-` is standard input.
    pub fn read(self, file: &Path) -> Result<KeyFile> {
        let format = self.format.or_else(|| ListFormat::by_extension(file));
        KeyFile::parse(&read_text(file, MAX_BYTES)?, format).map_err(|fault| invalid(file, &fault))
    }
}

impl ListFormat {
    fn by_extension(file: &Path) -> Option<Self> {
        match file.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }
}

impl KeyFile {
    fn parse(text: &str, format: Option<ListFormat>) -> Result<Self, String> {
        let format = format.map_or_else(|| check_is_plain(text).map(|()| ListFormat::Lines), Ok)?;
        let plain = |line| Ok((Key::new(line).map_err(|it| it.to_string())?, LabelEdit::NONE));
        let keys = match format {
            _ if nonblank_lines(text).next().is_none() => KeyList::new(),
            ListFormat::Lines => collect(nonblank_lines(text).map(|(at, line)| (at, plain(line))))?,
            ListFormat::Csv => collect(csv::KeyTable::new(text)?.lines())?,
            ListFormat::Jsonl => {
                collect(nonblank_lines(text).map(|(at, line)| (at, json_lines::parse(line))))?
            }
        };
        Ok(Self { format, keys })
    }

    /// A heading's letter case does not count. So a column is the label that the fleet already
    /// has under that name, whatever its case, and otherwise a new one in lower case.
    pub async fn spelled_as_in(mut self, admin: &Admin) -> Result<KeyList> {
        if self.format == ListFormat::Csv && self.keys.values().any(|it| *it != LabelEdit::NONE) {
            respell(&mut self.keys, &admin.label_names().await?);
        }
        Ok(self.keys)
    }
}

/// Read as plain lines, a table from a pipe would replace every key with a whole row.
fn check_is_plain(text: &str) -> Result<(), String> {
    let is_json = nonblank_lines(text)
        .next()
        .is_some_and(|(_, it)| it.starts_with('{') && it.contains("\"key\""));
    let (name, flag) = match () {
        () if is_json => ("JSON Lines", "jsonl"),
        () if csv::has_header(text) => ("a table with a header", "csv"),
        () => return Ok(()),
    };
    Err(format!(
        "it looks like {name}; add --format {flag}, or --format lines if each line is a key"
    ))
}

fn collect(lines: impl Iterator<Item = Line>) -> Result<KeyList, String> {
    let mut keys = BTreeMap::<Key, (usize, LabelEdit)>::new();
    for (count, (line, entry)) in lines.enumerate() {
        if count == MAX_LEASES {
            return Err(format!("it has more than the limit of {MAX_LEASES} keys"));
        }
        let (key, edit) = entry.map_err(|fault| format!("line {line}: {fault}"))?;
        check_labels(&edit.applied_to(&Labels::new()))
            .map_err(|it| format!("line {line}: {it}"))?;
        let (first_line, first) = keys.entry(key.clone()).or_insert_with(|| (line, edit.clone()));
        if *first != edit {
            return Err(format!("lines {first_line} and {line} give {key:?} different labels"));
        }
    }
    Ok(keys.into_iter().map(|(key, (_, edit))| (key, edit)).collect())
}

fn respell(keys: &mut KeyList, known: &BTreeSet<String>) {
    let spellings = known.iter().map(|name| (name.to_lowercase(), name));
    let spellings = BTreeMap::from_iter(spellings.filter(|(lower, _)| !known.contains(lower)));
    for edit in keys.values_mut() {
        if let LabelEdit::Merge(changes) = edit {
            for (lower, &name) in &spellings {
                if let Some(value) = changes.remove(lower) {
                    changes.insert(name.clone(), value);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
