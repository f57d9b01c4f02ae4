//! Keys as a table: a column `key`, and a label for each other column.

use std::collections::{BTreeMap, BTreeSet};

use csv::StringRecord;
use itertools::{Itertools, Position};

use super::Line;
use crate::Key;
use crate::admin::LabelEdit;
use crate::admin::operation::trimmed;
use crate::csv_table::CsvTable;
use crate::names::check_attribute_name;

const KEY_COLUMN: &str = "key";
/// What spreadsheets call a last row of sums.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
/// How much of a plain list is searched for a header.
const HEADER_CHARS: usize = 16 * 1024;

pub(super) struct KeyTable {
    table: CsvTable,
    /// The index and the name, in lower case, of each column that has one.
    columns: Vec<(usize, String)>,
}

/// Whether the text has a column `key` beside others.
pub(super) fn has_header(text: &str) -> bool {
    let start = &text[..text.floor_char_boundary(HEADER_CHARS)];
    CsvTable::with_column(KEY_COLUMN, start).is_some_and(|table| table.headings.len() > 1)
}

impl KeyTable {
    pub fn new(text: &str) -> Result<Self, String> {
        let table = CsvTable::with_column(KEY_COLUMN, text).ok_or(
            "it has no header with a column \"key\"; write one such as key,tier,region, or add \
             --format lines if each line is a key",
        )?;
        let header_line = table.header_line;
        let columns = columns(&table.headings).map_err(|it| format!("line {header_line}: {it}"))?;
        let filled = |row: &StringRecord| row.iter().filter(|it| !trimmed(it).is_empty()).count();
        if let Some((line, _)) = table.titles().find(|(_, row)| filled(row) >= columns.len()) {
            return Err(format!(
                "line {line} is above the header, and may be a title or a key; remove it, or move it below"
            ));
        }
        Ok(Self { table, columns })
    }

    /// Concatenated files repeat their header.
    pub fn lines(&self) -> impl Iterator<Item = Line> {
        let is_header = |row: &StringRecord| {
            (self.columns.iter()).all(|(at, name)| {
                row.get(*at).is_some_and(|it| trimmed(it).to_lowercase() == *name)
            })
        };
        let rows = self.table.body().filter(move |(_, row)| !is_header(row));
        rows.with_position().map(|(position, (line, row))| {
            let entry = self.entry(&row);
            let is_total = |(key, _): &(Key, _)| TOTALS.contains(&key.to_lowercase().trim_end_matches(':'));
            if position == Position::Last && self.columns.len() > 1 && entry.as_ref().is_ok_and(is_total) {
                return (line, Err("it may be a row of totals; remove it, or move it up if it is a key".into()));
            }
            (line, entry)
        })
    }

    /// An empty cell removes that label.
    fn entry(&self, row: &StringRecord) -> Result<(Key, LabelEdit), String> {
        let mut cells = BTreeMap::new();
        for (column, name) in &self.columns {
            let cell = row.get(*column).ok_or("the row ends before it").and_then(value);
            let cell = cell.map_err(|fault| format!("in the column {name:?}, {fault}"))?;
            cells.insert(name.clone(), (!cell.is_empty()).then(|| cell.to_owned()));
        }
        self.table.check_width(row)?;
        let key = cells.remove(KEY_COLUMN).flatten().unwrap_or_default();
        if key.starts_with("# ") {
            return Err("it looks like a comment, which CSV does not have; remove it".into());
        }
        Ok((Key::new(key).map_err(|fault| fault.to_string())?, LabelEdit::Merge(cells)))
    }
}

fn columns(headings: &StringRecord) -> Result<Vec<(usize, String)>, String> {
    let (mut columns, mut seen) = (Vec::new(), BTreeSet::new());
    for (column, heading) in headings.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        let name = unquoted(heading)?.to_lowercase();
        check_attribute_name("label name", &name)
            .map_err(|it| format!("in column {}, {it}", column + 1))?;
        if !seen.insert(name.clone()) {
            return Err(format!("two columns are named {name:?}"));
        }
        columns.push((column, name));
    }
    Ok(columns)
}

fn value(cell: &str) -> Result<&str, &'static str> {
    if cell.contains('\n') {
        Err("a quote is not closed, or the cell has a line break")
    } else if cell.starts_with(' ') {
        unquoted(trimmed(cell))
    } else {
        Ok(trimmed(cell))
    }
}

/// The reader takes a quote that follows a space for text, but whoever typed it meant a quote.
fn unquoted(cell: &str) -> Result<&str, &'static str> {
    let Some(rest) = cell.strip_prefix('"') else { return Ok(cell) };
    let inner = rest.strip_suffix('"').filter(|inner| !inner.contains('"'));
    inner.map(trimmed).ok_or("a space comes before a quote; remove it")
}
