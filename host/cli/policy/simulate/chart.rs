//! A simulation's balance and moves over time, as an SVG file.

use std::time::Duration;

use askama::Template;

use super::report::RunResult;
use crate::cli::output::one_line;
use crate::policy_simulator::Round;
use crate::{Cause, Error, Result};

/// The size of each panel. The template places them.
const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 200.0;
const MAX_POINTS: usize = 288;
/// Okabe and Ito's, which people with colour blindness can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#777777", "#cc79a7", "#e69f00", "#56b4e9"];

#[derive(Template)]
#[template(path = "simulation.svg")]
struct Chart {
    panels: [Panel; 2],
    /// Each policy's label and colour.
    legend: Vec<(String, &'static str)>,
    /// At the start, the middle and the end.
    times: [String; 3],
}

struct Panel {
    title: &'static str,
    /// At the bottom, the middle and the top.
    ticks: [String; 3],
    /// The points and the colour of each.
    lines: Vec<(String, &'static str)>,
}

impl Panel {
    fn new(title: &'static str, series: &[Vec<Option<f64>>], bottom: f64, decimals: usize) -> Self {
        let highest = series.iter().flatten().flatten().fold(bottom, |most, &it| it.max(most));
        let step = 2.0 * 10_f64.powi(-(decimals as i32));
        let range = ((highest - bottom) / step).ceil().max(1.0) * step;
        let points = |values: &Vec<Option<f64>>| {
            let known = values.iter().enumerate().filter_map(|(at, value)| Some((at, (*value)?)));
            let point = |(at, value): (usize, f64)| {
                let x = WIDTH * at as f64 / (values.len() - 1).max(1) as f64;
                format!("{x:.1},{:.1} ", HEIGHT * (1.0 - (value - bottom) / range))
            };
            known.map(point).collect()
        };
        Self {
            title,
            ticks: [0.0, 0.5, 1.0].map(|part| format!("{:.decimals$}", bottom + part * range)),
            lines: series.iter().map(points).zip(COLOURS.into_iter().cycle()).collect(),
        }
    }
}

/// The runs are of one workload.
pub(super) fn draw(runs: &[RunResult]) -> Result<String> {
    let timelines = || runs.iter().map(|run| run.score.as_ref().map_or(&[][..], |it| &it.timeline));
    let ratios = Vec::from_iter(runs.iter().map(|run| run.ratios(MAX_POINTS)));
    let moves = Vec::from_iter(timelines().map(|rounds| {
        let periods = rounds.chunks(rounds.len().div_ceil(MAX_POINTS).max(1));
        let totals = periods.scan(0.0, |total, period| {
            *total += period.iter().map(|round| f64::from(round.moves)).sum::<f64>();
            Some(Some(*total))
        });
        totals.collect()
    }));
    let length = |rounds: &[Round]| Some(rounds.get(1)?.seconds * rounds.len() as f64);
    let seconds = timelines().filter_map(length).fold(0.0, f64::max);
    let time = |part: f64| humantime::format_duration(Duration::from_secs((part * seconds) as u64));
    let chart = Chart {
        panels: [
            Panel::new("The busiest worker's load against the mean", &ratios, 1.0, 2),
            Panel::new("Moves so far", &moves, 0.0, 0),
        ],
        legend: runs
            .iter()
            .map(|run| one_line(&run.label()))
            .zip(COLOURS.into_iter().cycle())
            .collect(),
        times: [0.0, 0.5, 1.0].map(|part| time(part).to_string()),
    };
    chart.render().map_err(|error| Error::System(Cause::of("cannot draw the chart", error)))
}
