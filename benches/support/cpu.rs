//! What Linux says of a process's CPU time, for the benchmarks.

use rustix::process::Pid;

const TICKS_A_SECOND: f64 = 100.0;

/// Its own, without that of its children.
pub fn cpu_seconds(process: Pid) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid())).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}
