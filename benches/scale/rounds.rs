//! The length of each of the leader's rounds, from the metrics that it keeps.

use std::time::Duration;

use crate::machines::run_for;

/// Short enough that a step seldom holds two rounds.
const STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Rounds {
    /// Those in which no policy answered.
    pub quiet: Vec<Duration>,
    /// The others. One waits 200 ms for the active policy, and a later round takes a late answer.
    pub with_a_call: Vec<Duration>,
}

/// How often this process has completed an operation, and the seconds that it took in all.
pub fn tally(metrics: &str, operation: &str) -> (f64, f64) {
    let value_of = |series: &str| {
        let name =
            format!(r#"operation_seconds_{series}{{operation="{operation}",outcome="ok"}} "#);
        metrics.lines().find_map(|line| line.split_once(&name)?.1.parse().ok()).unwrap_or_default()
    };
    (value_of("count"), value_of("sum"))
}

/// Lets the fleet run for this long.
pub fn watch(span: Duration) -> Rounds {
    let read = || {
        let metrics = leasehold::metrics();
        (tally(&metrics, "round"), tally(&metrics, "policy"))
    };
    let (mut seen, (mut rounds, mut calls)) = (Rounds::default(), read());
    for _ in 0..span.div_duration_f64(STEP) as usize {
        run_for(STEP);
        let (rounds_now, calls_now) = read();
        if rounds_now.0 > rounds.0 {
            let took = (rounds_now.1 - rounds.1) / (rounds_now.0 - rounds.0);
            let list = if calls_now.0 > calls.0 { &mut seen.with_a_call } else { &mut seen.quiet };
            list.push(Duration::from_secs_f64(took));
            (rounds, calls) = (rounds_now, calls_now);
        }
    }
    seen
}
