//! A table as spreadsheets save it: any of the usual separators and line ends, blank rows, and
//! titles above the header.

use csv::{ReaderBuilder, StringRecord};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows of titles may stand above the header.
const MAX_TITLE_ROWS: usize = 20;

pub(crate) struct CsvTable {
    text: String,
    pub separator: u8,
    pub header_line: usize,
    /// Trimmed.
    pub headings: StringRecord,
}

impl CsvTable {
    /// The header is the first row that has this heading, in any letter case.
    pub fn with_column(heading: &str, text: &str) -> Option<Self> {
        // With a last line end, a quote that is never closed leaves one in its cell.
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
        let is_heading = |cell: &str| cell.trim().eq_ignore_ascii_case(heading);
        let (separator, (header_line, mut headings)) =
            SEPARATORS.into_iter().find_map(|separator| {
                let mut first = rows(&text, separator).take(MAX_TITLE_ROWS + 1);
                Some((separator, first.find(|(_, row)| row.iter().any(is_heading))?))
            })?;
        headings.trim();
        Some(Self { text, separator, header_line, headings })
    }

    /// The rows above the header, each with the number of its line.
    pub fn titles(&self) -> impl Iterator<Item = (usize, StringRecord)> {
        rows(&self.text, self.separator).take_while(|(line, _)| *line < self.header_line)
    }

    /// The rows below it. Their cells are not trimmed.
    pub fn body(&self) -> impl Iterator<Item = (usize, StringRecord)> {
        rows(&self.text, self.separator).skip_while(|(line, _)| *line <= self.header_line)
    }

    /// Refuses a value in a column that has no name, which is often a separator that lacks quotes.
    pub fn check_width(&self, row: &StringRecord) -> Result<(), String> {
        let is_named = |column| self.headings.get(column).is_some_and(|it| !it.is_empty());
        let mut cells = row.iter().map(str::trim).enumerate();
        match cells.find(|&(column, cell)| !cell.is_empty() && !is_named(column)) {
            Some((column, cell)) => Err(format!(
                "{cell:?} is in column {}, which has no name; name or remove the column, or quote a value that has the separator",
                column + 1
            )),
            None => Ok(()),
        }
    }
}

/// Each row that is not blank, with the number of its line.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true);
    let records = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    records.filter(|record| record.iter().any(|cell| !cell.trim().is_empty())).map(|record| {
        // The reader's position is from before the empty lines that it has skipped.
        let (line, byte) = record.position().map_or((1, 0), |it| (it.line(), it.byte()));
        let skipped =
            text.as_bytes().iter().skip(byte as usize).take_while(|&&it| it == b'\n').count();
        (line as usize + skipped, record)
    })
}
