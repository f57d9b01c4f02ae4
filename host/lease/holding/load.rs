//! Measuring a lease's load.

use std::time::Duration;

use crate::runtime::Instant;

/// Turns amounts of work into a rate a second, smoothed exponentially.
pub(crate) struct LoadMeter {
    half_life: Duration,
    window_start: Instant,
    /// `None` until the handler records anything: a lease that reports nothing is not idle.
    window_total: Option<f64>,
    rate: Option<f64>,
}

impl LoadMeter {
    pub fn new(now: Instant, half_life: Duration) -> Self {
        Self { half_life, window_start: now, window_total: None, rate: None }
    }

    /// Goes on from the rate that an earlier holder measured.
    #[cfg(feature = "kcl")]
    pub fn starting_at(self, rate: Option<f64>) -> Self {
        Self { rate, ..self }
    }

    pub fn record(&mut self, amount: f64) {
        let total = self.window_total.unwrap_or_default() + amount;
        if amount >= 0.0 && total.is_finite() {
            self.window_total = Some(total);
        }
    }

    pub fn rate(&mut self, now: Instant) -> Option<f64> {
        let window = now.since(self.window_start);
        if let Some(total) = self.window_total.filter(|_| window >= self.half_life / 2) {
            let latest = (total / window.as_secs_f64()).min(f64::MAX);
            let kept = 0.5_f64.powf(window.div_duration_f64(self.half_life));
            self.rate = Some(self.rate.map_or(latest, |rate| rate * kept + latest * (1.0 - kept)));
            (self.window_start, self.window_total) = (now, Some(0.0));
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Instant {
        Instant(Duration::from_secs(seconds))
    }

    #[test]
    fn the_rate_starts_at_the_first_sample_and_halves_each_idle_half_life() {
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(10));
        meter.record(500.0);
        assert_eq!(meter.rate(at(1)), None);
        assert_eq!(meter.rate(at(5)), Some(100.0));
        assert_eq!(meter.rate(at(15)), Some(50.0));
    }

    #[test]
    fn invalid_amounts_are_ignored() {
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(10));
        for amount in [f64::NAN, f64::INFINITY, -1.0] {
            meter.record(amount);
        }
        assert_eq!(meter.rate(at(60)), None);
    }
}
