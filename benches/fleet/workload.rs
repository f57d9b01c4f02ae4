//! The work that both sides do: one record from each lease at a fixed interval.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const RECORD_BYTES: usize = 1024;
const HOT_RECORD_BYTES: usize = 4 * RECORD_BYTES;

#[derive(Clone, Serialize, Deserialize)]
pub struct Workload {
    pub leases: usize,
    /// A file, so that every process sees a change.
    pub hot_list: PathBuf,
}

/// The keys whose records are large.
#[derive(Default, Serialize, Deserialize)]
pub struct Hot(pub BTreeSet<String>);

impl Hot {
    pub fn record_bytes(&self, key: &str) -> usize {
        if self.0.contains(key) { HOT_RECORD_BYTES } else { RECORD_BYTES }
    }
}

impl Workload {
    /// Under KCL's renewal interval, in which it measures throughput. With many leases it is longer,
    /// or reading records would starve the renewals.
    pub fn interval(&self) -> Duration {
        Duration::from_secs(if self.leases <= 120 { 3 } else { 20 })
    }

    /// A worker's made-up CPU use is 1%, plus its records' share of this.
    pub fn full_load_bytes(&self) -> usize {
        self.leases * RECORD_BYTES
    }

    pub fn hot(&self) -> Hot {
        serde_json::from_slice(&std::fs::read(&self.hot_list).unwrap()).unwrap()
    }

    pub fn set_hot(&self, hot: &Hot) {
        let draft = self.hot_list.with_extension("draft");
        std::fs::write(&draft, serde_json::to_vec(hot).unwrap()).unwrap();
        std::fs::rename(draft, &self.hot_list).unwrap();
    }
}
