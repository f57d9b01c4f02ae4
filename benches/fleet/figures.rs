//! What is measured, its targets, and the table.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub struct Measure {
    event: &'static str,
    /// In seconds. A measure without one counts what must never happen.
    limit: Option<f64>,
}

const fn within(seconds: f64, event: &'static str) -> Measure {
    Measure { event, limit: Some(seconds) }
}

const fn never(event: &'static str) -> Measure {
    Measure { event, limit: None }
}

pub const COLD_START: Measure = within(3.0, "Cold start, until every lease runs");
pub const WORKER_KILLED: Measure = within(12.5, "A worker is killed, until its leases run again");
pub const LEADER_KILLED: Measure = within(12.5, "The leader is killed, until its leases run again");
pub const WORKER_GAP: Measure = within(0.5, "SIGTERM to a worker: the longest gap of a lease");
pub const WORKER_EXIT: Measure = within(5.0, "SIGTERM to a worker: the exit");
pub const LEADER_GAP: Measure = within(0.5, "SIGTERM to the leader: the longest gap of a lease");
pub const LEADER_EXIT: Measure = within(5.0, "SIGTERM to the leader: the exit");
pub const JOIN: Measure = within(8.0, "A fourth worker joins, until counts differ by at most 1");
pub const OVERLAPS: Measure = never("Leases that run twice at once");
pub const STALE_TOKENS: Measure = never("Tokens that fail to rise");
pub const MOVES_AT_REST: Measure = never("Moves at rest");

const ROWS: [Measure; 11] = [
    COLD_START,
    WORKER_KILLED,
    LEADER_KILLED,
    WORKER_GAP,
    WORKER_EXIT,
    LEADER_GAP,
    LEADER_EXIT,
    JOIN,
    OVERLAPS,
    STALE_TOKENS,
    MOVES_AT_REST,
];

/// The readings of every run on one store.
#[derive(Default)]
pub struct Figures(Vec<(Measure, f64)>);

impl Figures {
    pub fn time(&mut self, measure: Measure, time: Duration) {
        eprintln!("  {}: {time:.2?}", measure.event);
        self.0.push((measure, time.as_secs_f64()));
    }

    pub fn count(&mut self, measure: Measure, count: usize) {
        eprintln!("  {}: {count}", measure.event);
        self.0.push((measure, count as f64));
    }

    pub fn miss_a_target(&self) -> bool {
        ROWS.into_iter().any(|measure| self.miss(measure))
    }

    fn readings(&self, measure: Measure) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |(of, _)| *of == measure).map(|&(_, reading)| reading)
    }

    fn miss(&self, measure: Measure) -> bool {
        self.readings(measure).any(|reading| reading > measure.limit.unwrap_or(0.0))
    }

    fn cell(&self, measure: Measure) -> String {
        let [least, most] = [f64::min, f64::max]
            .map(|pick| self.readings(measure).reduce(pick).expect("each run takes every measure"));
        let text = match measure.limit {
            None => self.readings(measure).sum::<f64>().to_string(),
            Some(_) if least == most => format!("{most:.2} s"),
            Some(_) => format!("{least:.2}-{most:.2} s"),
        };
        if self.miss(measure) { format!("**{text}, missed**") } else { text }
    }
}

/// Markdown. Times are the range over the runs, and counts their sum.
pub fn table(columns: &[(&str, Figures)]) -> String {
    let titles: Vec<_> = columns.iter().map(|&(title, _)| title).collect();
    let mut lines = vec![
        format!("| Event | Target | {} |", titles.join(" | ")),
        "|---".repeat(2 + columns.len()) + "|",
    ];
    lines.extend(ROWS.map(|measure| {
        let target = measure.limit.map_or("none".into(), |seconds| format!("{seconds} s"));
        let cells: Vec<_> = columns.iter().map(|(_, figures)| figures.cell(measure)).collect();
        format!("| {} | {target} | {} |", measure.event, cells.join(" | "))
    }));
    lines.join("\n")
}
