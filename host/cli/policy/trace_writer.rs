//! Writing a trace row by row, so that the file is whole whenever the recording ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::iter::{once, repeat_n};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::Key;
use crate::policy_simulator::trace_file::{TIME_COLUMN, heading_of};

/// The load of a lease that does not run. An empty cell is for one whose load is unknown.
const ABSENT: &str = "0";

pub(super) struct TraceWriter {
    path: PathBuf,
    file: File,
    columns: Vec<Key>,
    pub rows: usize,
}

impl TraceWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        writeln!(file, "{TIME_COLUMN}")?;
        Ok(Self { path: path.to_owned(), file, columns: Vec::new(), rows: 0 })
    }

    pub fn leases(&self) -> usize {
        self.columns.len()
    }

    pub fn append(&mut self, at: Duration, loads: &BTreeMap<&Key, Option<f64>>) -> io::Result<()> {
        let known = BTreeSet::from_iter(&self.columns);
        let new = Vec::from_iter(loads.keys().filter(|&key| !known.contains(key)).copied());
        if !new.is_empty() {
            self.add_columns(&new)?;
        }
        let cells = self.columns.iter().map(|key| match loads.get(key) {
            None => ABSENT.to_owned(),
            Some(load) => {
                load.map(|load| (load as f32).min(f32::MAX).to_string()).unwrap_or_default()
            }
        });
        let row = Vec::from_iter(once(at.as_secs_f64().to_string()).chain(cells)).join(",") + "\n";
        let length = self.file.metadata()?.len();
        // Half a row, as on a full disk, would make the file unusable.
        self.file.write_all(row.as_bytes()).inspect_err(|_| _ = self.file.set_len(length))?;
        self.rows += 1;
        Ok(())
    }

    /// Replaces the file with a wider copy.
    fn add_columns(&mut self, keys: &[&Key]) -> io::Result<()> {
        let copy = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("")))?;
        copy.as_file().set_permissions(self.file.metadata()?.permissions())?;
        let (mut reader, mut writer) =
            (csv::Reader::from_path(&self.path)?, csv::Writer::from_writer(copy));
        let headings = reader.headers()?.iter().map(str::to_owned);
        writer.write_record(headings.chain(keys.iter().map(|key| heading_of(key))))?;
        for row in reader.records() {
            writer.write_record(row?.iter().chain(repeat_n(ABSENT, keys.len())))?;
        }
        let copy = writer.into_inner().map_err(|error| error.into_error())?;
        self.file = copy.persist(&self.path)?;
        self.columns.extend(keys.iter().copied().cloned());
        Ok(())
    }
}
