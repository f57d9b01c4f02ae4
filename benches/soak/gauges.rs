//! What must not grow, and whether it did.

use std::collections::BTreeMap;

use crate::memory;
use crate::support::site::SQLITE_FILE;
use crate::torment::Fleet;

const PERIODS: usize = 6;
/// The first half is for caches and the history to fill. After it, a gauge may rise this much.
const ALLOWANCE: f64 = 1.05;

#[derive(Default)]
pub struct Gauges(BTreeMap<String, Vec<f64>>);

impl Gauges {
    pub fn read(&mut self, fleet: &Fleet) {
        let [leader, follower] = &fleet.elders;
        for (name, process) in
            [("leader", leader), ("worker", follower), ("console", &fleet.console)]
        {
            self.note(format!("The {name}'s memory, MiB"), memory::mib(process.pid(), "VmRSS"));
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
            self.note(format!("The {name}'s file descriptors"), descriptors.count() as f64);
        }
        let database = rusqlite::Connection::open(fleet.site.path(SQLITE_FILE)).unwrap();
        // The history's three rings take long to fill. They count towards the size of the files.
        let count = "SELECT count(*) FROM leasehold_rows WHERE collection NOT LIKE '%#history'";
        let rows = database.query_row(count, [], |row| row.get(0)).unwrap();
        self.note("The store's rows, but for history".into(), rows);
        let files = ["", "-wal"].map(|suffix| fleet.site.path(&format!("{SQLITE_FILE}{suffix}")));
        let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
        self.note("The store's files, MiB".into(), bytes as f64 / 1024.0 / 1024.0);
    }

    fn note(&mut self, name: String, value: f64) {
        self.0.entry(name).or_default().push(value);
    }

    /// Prints the mean of each period, and returns whether all stayed flat.
    pub fn print(&self) -> bool {
        let heads: String = (1..=PERIODS).map(|period| format!(" {period} |")).collect();
        println!("| Sixth of the run |{heads} |\n|---|{}", "---|".repeat(PERIODS + 1));
        let flat = self.0.iter().filter(|(name, values)| {
            let periods = values.rchunks_exact(values.len() / PERIODS).take(PERIODS).rev();
            let means: Vec<_> =
                periods.map(|it| it.iter().sum::<f64>() / it.len() as f64).collect();
            let is_flat = means[PERIODS - 1] <= means[PERIODS / 2] * ALLOWANCE;
            let cells: String = means.iter().map(|mean| format!(" {mean:.1} |")).collect();
            println!("| {name} |{cells} {} |", if is_flat { "flat" } else { "**grew**" });
            is_flat
        });
        flat.count() == self.0.len()
    }
}
