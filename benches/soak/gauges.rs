//! What must not grow, and whether it did.

use std::collections::BTreeMap;

use crate::memory;
use crate::store::Store;
use crate::support::process::Process;

const PERIODS: usize = 6;
/// The first half is for caches and the history to fill. After it, a gauge may rise this much.
const ALLOWANCE: f64 = 1.05;

#[derive(Default)]
pub struct Gauges(BTreeMap<String, Vec<f64>>);

impl Gauges {
    pub fn read_process(&mut self, name: &str, process: &Process) {
        self.note(format!("The {name}'s memory, MiB"), memory::mib(process.pid(), "VmRSS"));
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
        self.note(format!("The {name}'s file descriptors"), descriptors.count() as f64);
    }

    pub fn read_store(&mut self, store: &Store) {
        self.note("The store's rows, but for history".into(), store.rows_but_for_history());
        self.note("The store's files, MiB".into(), store.mib());
        if let Some(connections) = store.connections() {
            self.note("The store's connections".into(), connections);
        }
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
