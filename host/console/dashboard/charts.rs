//! Charts of balance and moves over time, in an SVG box of [`STEPS`] by 100.

use askama::Template;

use super::display;
use crate::history::EventLog;
use crate::info::EventKind;

const STEPS: u64 = 60;
const MINUTE_MS: u64 = 60_000;
/// The first of these that holds all the history is drawn.
const SPANS: [(u64, &str); 5] =
    [(5, "5 minutes"), (15, "15 minutes"), (60, "1 hour"), (360, "6 hours"), (1_440, "24 hours")];

#[derive(Template)]
#[template(path = "charts.html")]
pub(super) struct Charts {
    span: &'static str,
    /// The points of a line.
    balance: String,
    latest_ratio: Option<f64>,
    top_ratio: f64,
    moves: Vec<usize>,
    most_moves: usize,
    all_moves: usize,
}

impl Charts {
    pub fn new(event_log: &EventLog, now_ms: u64) -> Self {
        let age_ms = event_log.events.last().map_or(0, |(_, it)| now_ms.saturating_sub(it.at_ms));
        let fitting = SPANS.into_iter().find(|(minutes, _)| minutes * MINUTE_MS > age_ms);
        let (minutes, span) = fitting.unwrap_or(SPANS[SPANS.len() - 1]);
        let step_ms = minutes * MINUTE_MS / STEPS;
        let start_ms = (now_ms / step_ms + 1).saturating_sub(STEPS) * step_ms;
        let step_of =
            |at_ms: u64| (at_ms.saturating_sub(start_ms) as f64 / step_ms as f64).min(STEPS as f64);

        let mut moves = vec![0; STEPS as usize];
        for (_, event) in event_log.events.iter().take_while(|(_, it)| it.at_ms >= start_ms) {
            let step = (step_of(event.at_ms) as usize).min(moves.len() - 1);
            if event.kind == EventKind::Moved {
                moves[step] += event.count.min(1 << 30);
            }
        }

        // A sample holds until the next, so the last one from before the start counts too.
        let first = event_log.balance.partition_point(|it| it.at_ms <= start_ms).saturating_sub(1);
        let samples = &event_log.balance[first..];
        let top_ratio =
            (samples.iter().map(|it| it.ratio).fold(1.2, f64::max) * 10.0).ceil() / 10.0;
        let ends = samples.iter().skip(1).map(|next| step_of(next.at_ms)).chain([STEPS as f64]);
        let level = |(sample, end): (&crate::history::BalanceSample, f64)| {
            let y = 100.0 - 100.0 * (sample.ratio - 1.0).max(0.0) / (top_ratio - 1.0);
            format!("{:.2},{y:.1} {end:.2},{y:.1} ", step_of(sample.at_ms))
        };
        Self {
            span,
            balance: samples.iter().zip(ends).map(level).collect(),
            latest_ratio: samples.last().map(|sample| sample.ratio),
            top_ratio,
            most_moves: moves.iter().copied().max().unwrap_or_default().max(1),
            all_moves: moves.iter().sum(),
            moves,
        }
    }

    /// Even one move among thousands shows.
    fn height(&self, moves: &usize) -> usize {
        (100 * moves / self.most_moves).max(2)
    }
}
