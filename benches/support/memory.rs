//! What Linux says of a process's memory, for the benchmarks.

use std::fmt::Display;

/// A field of the process's status: `VmRSS` is what is resident, and `VmHWM` its peak.
pub fn mib(process: impl Display, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let (_, rest) = status.split_once(&format!("{field}:")).expect("the process has died");
    rest.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
