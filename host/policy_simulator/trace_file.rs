//! A trace as CSV: a column `seconds`, and one of loads for each lease.

use std::collections::BTreeSet;

use csv::StringRecord;
use itertools::Itertools;

use super::trace::{Trace, TraceRow};
use crate::csv_table::CsvTable;
use crate::names::Key;

pub(crate) const TIME_COLUMN: &str = "seconds";

const MAX_LEASES: usize = 100_000;
const MAX_CELLS: usize = 20_000_000;
/// A spreadsheet reads a cell that starts with one of these as a formula, or drops the apostrophe.
const FORMULA_STARTS: [char; 5] = ['=', '+', '-', '@', '\''];

/// A key as its column's heading.
pub(crate) fn heading_of(key: &str) -> String {
    if key.starts_with(FORMULA_STARTS) || is_time(key) { format!("'{key}") } else { key.to_owned() }
}

fn key_of(heading: &str) -> &str {
    heading.strip_prefix('\'').filter(|key| heading_of(key) == heading).unwrap_or(heading)
}

fn is_time(heading: &str) -> bool {
    heading.eq_ignore_ascii_case(TIME_COLUMN)
}

impl Trace {
    /// An error names the line and the column.
    pub fn parse(text: &str) -> Result<Self, String> {
        let table = CsvTable::with_column(TIME_COLUMN, text).ok_or(
            "it has no header with a column \"seconds\"; write one such as seconds,lease-a,lease-b",
        )?;
        let header =
            Header::new(&table).map_err(|it| format!("line {}: {it}", table.header_line))?;

        let body = || table.body().update(|(_, record)| record.trim());
        let has_decimal_commas = table.separator != b','
            && body().any(|(_, record)| record.iter().any(has_decimal_comma));
        let mut timed = Vec::new();
        for (line, record) in body() {
            if (timed.len() + 1) * header.leases.len() > MAX_CELLS {
                return Err(format!("it has more than the limit of {MAX_CELLS} loads"));
            }
            let row = header.row(&record, has_decimal_commas);
            timed.push((line, row.map_err(|fault| format!("line {line}{fault}"))?));
        }
        let keys = header.leases.into_iter().map(|(_, key)| key).collect();
        Ok(Self { keys, rows: in_order_from_zero(timed)? })
    }
}

fn in_order_from_zero(mut timed: Vec<(usize, TraceRow)>) -> Result<Vec<TraceRow>, String> {
    timed.sort_by(|(_, one), (_, other)| one.seconds.total_cmp(&other.seconds));
    if let Some([one, other]) = timed.array_windows().find(|[a, b]| a.1.seconds == b.1.seconds) {
        return Err(format!("lines {} and {} have the same time", one.0, other.0));
    }
    let start = timed.first().ok_or("it has no row of loads below its header")?.1.seconds;
    if timed.iter().all(|(_, row)| row.loads.iter().all(Option::is_none)) {
        return Err(
            "all its loads are empty; handlers must record load for a trace to show any".into()
        );
    }
    let rows = timed.into_iter().map(|(_, row)| TraceRow { seconds: row.seconds - start, ..row });
    Ok(rows.collect())
}

struct Header<'a> {
    table: &'a CsvTable,
    time: usize,
    /// The column and the key of each.
    leases: Vec<(usize, String)>,
}

impl<'a> Header<'a> {
    fn new(table: &'a CsvTable) -> Result<Self, String> {
        let (mut time, mut leases, mut seen) = (None, Vec::new(), BTreeSet::new());
        for (column, heading) in table.headings.iter().enumerate().filter(|(_, it)| !it.is_empty())
        {
            let is_repeated = if is_time(heading) {
                time.replace(column).is_some()
            } else {
                let key = Key::new(key_of(heading));
                let key = key.map_err(|fault| format!("column {}: {fault}", column + 1))?;
                leases.push((column, key.to_string()));
                !seen.insert(key)
            };
            if is_repeated {
                return Err(format!("two columns are named {heading:?}"));
            } else if leases.len() > MAX_LEASES {
                return Err(format!("it has more than the limit of {MAX_LEASES} leases"));
            }
        }
        match time.filter(|_| !leases.is_empty()) {
            Some(time) => Ok(Self { table, time, leases }),
            None => Err("no column names a lease".into()),
        }
    }

    /// An error goes after the number of the line.
    fn row(&self, record: &StringRecord, has_decimal_commas: bool) -> Result<TraceRow, String> {
        self.table.check_width(record).map_err(|fault| format!(": {fault}"))?;
        let value = |column: usize| {
            let outcome = match record.get(column) {
                None => Err("the row ends before it".to_owned()),
                Some("") => Ok(None),
                Some(cell) => number(cell, has_decimal_commas).map(Some),
            };
            outcome.map_err(|fault| format!(", column {:?}: {fault}", &self.table.headings[column]))
        };
        let seconds = value(self.time)?.ok_or(": it has no time")?;
        let loads = self.leases.iter().map(|&(column, _)| value(column));
        Ok(TraceRow { seconds, loads: loads.collect::<Result<_, _>>()? })
    }
}

/// A comma that cannot be a separator of thousands.
fn has_decimal_comma(cell: &str) -> bool {
    cell.split_once(',').is_some_and(|(whole, rest)| {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        digits != 3 || whole.len() > 3 || whole.starts_with('0')
    })
}

fn number(cell: &str, has_decimal_commas: bool) -> Result<f64, String> {
    let (decimal, other) = if has_decimal_commas { (',', '.') } else { ('.', ',') };
    if cell.contains(other) && cell.starts_with(|it: char| it.is_ascii_digit()) {
        return Err(format!(
            "the '{other}' in {cell:?} may mark thousands or decimals; write numbers as 1234{decimal}5"
        ));
    }
    match cell.replace(decimal, ".").parse::<f64>() {
        Ok(value) if (0.0..=1e100).contains(&value) => Ok(value.abs()),
        Ok(_) => Err(format!("{cell:?} is out of range; give a number from 0 to 1e100")),
        Err(_) => Err(format!("{cell:?} is not a number")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "seconds,a,b\n0,1.5,2\n30,,1000\n";

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let row = |seconds, loads: [_; 2]| TraceRow { seconds, loads: loads.into() };
        let rows = vec![row(0.0, [Some(1.5), Some(2.0)]), row(30.0, [None, Some(1000.0)])];
        let expected = Trace { keys: vec!["a".into(), "b".into()], rows };
        for text in [
            CLEAN,
            "Loads, in March\r\n\r\nSeconds ,\"a\", b,\r\n0,1.5,2,\r\n,,,\r\n30,,1e3,",
            "sep=;\rseconds;a;b\r0;1,5;2\r30;;1000\r",
            "\ta\tseconds\tb\n\t\t1700000030\t1000\n\t1.5\t1700000000\t2\n",
        ] {
            assert_eq!(Trace::parse(text).as_ref(), Ok(&expected), "{text:?}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line_and_column() {
        for (text, message) in [
            ("time,a\n0,1", "it has no header"),
            ("seconds,a,a\n0,1,1", "line 1: two columns are named \"a\""),
            ("seconds,a\n", "no row of loads"),
            ("seconds,a\n0,\n", "all its loads are empty"),
            ("seconds,a\r\n\r\n\r\n0,high", "line 4, column \"a\": \"high\" is not a number"),
            ("seconds,a\n0,-1", "line 2, column \"a\": \"-1\" is out of range"),
            ("seconds,a\n0,NaN", "is out of range"),
            ("seconds,a\n0,1,5", "line 2: \"5\" is in column 3, which has no name"),
            ("seconds,a,b\n0,1", "line 2, column \"b\": the row ends before it"),
            ("seconds,a\n,1", "line 2: it has no time"),
            ("seconds,a\n0,1\n0,2", "lines 2 and 3 have the same time"),
            ("seconds;a\n0;1,234", "the ',' in \"1,234\" may mark thousands or decimals"),
            ("seconds;a\n0;1,5\n1;1.234", "line 3, column \"a\": the '.' in"),
        ] {
            let error = Trace::parse(text).unwrap_err();
            assert!(error.contains(message), "{text:?}: {error}");
        }
    }

    #[test]
    fn a_key_stays_text_in_a_spreadsheet_and_comes_back_whole() {
        for key in ["=1+1", "-x", "@a", "+1", "'quoted", "Seconds", "plain"] {
            let heading = heading_of(key);
            assert!(!heading.starts_with(['=', '+', '-', '@']) && !is_time(&heading));
            assert_eq!(key_of(&heading), key);
        }
    }
}
