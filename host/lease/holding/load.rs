//! Measuring a lease's load.

use std::time::Duration;

use crate::runtime::Instant;

/// Turns amounts of work into a rate a second, smoothed exponentially.
///
/// A window of measurement runs from one record to a later one. If it ended at any other moment,
/// steady work that is recorded every few seconds would seem to swing.
pub(crate) struct LoadMeter {
    half_life: Duration,
    window_start: Instant,
    /// `None` until the handler records anything: a lease that reports nothing is not idle.
    window_total: Option<f64>,
    /// The holding's first record and its amount, until the first window ends.
    first_record: Option<(Instant, f64)>,
    last_record: Instant,
    last_amount: f64,
    rate: Option<f64>,
}

impl LoadMeter {
    pub fn new(now: Instant, half_life: Duration) -> Self {
        let (window_total, first_record, last_amount, rate) = Default::default();
        Self {
            half_life,
            window_start: now,
            window_total,
            first_record,
            last_record: now,
            last_amount,
            rate,
        }
    }

    /// Goes on from the rate that an earlier holder measured.
    #[cfg(feature = "kcl")]
    pub fn starting_at(self, rate: Option<f64>) -> Self {
        Self { rate, ..self }
    }

    pub fn record(&mut self, amount: f64, now: Instant) {
        let total = self.window_total.unwrap_or_default() + amount;
        if amount >= 0.0 && total.is_finite() {
            if self.window_total.replace(total).is_none() {
                self.first_record = Some((now, amount));
            }
            (self.last_record, self.last_amount) = (now, amount);
        }
    }

    pub fn rate(&mut self, now: Instant) -> Option<f64> {
        let Some(total) = self.window_total else { return self.rate };
        let (start, first_amount) = self.first_record.unwrap_or((self.window_start, 0.0));
        let shortest = if self.rate.is_some() { self.half_life / 2 } else { self.half_life };
        if self.last_record.since(start) >= shortest {
            // The first window has a record at both ends, and only the larger of them counts.
            self.end_window(total - first_amount.min(self.last_amount), start, self.last_record);
        }
        let is_idle = now.since(self.last_record) >= self.half_life * 2;
        if is_idle && now.since(self.window_start) >= shortest {
            self.end_window(self.window_total.unwrap_or_default(), self.window_start, now);
        }
        self.rate
    }

    fn end_window(&mut self, total: f64, start: Instant, end: Instant) {
        let window = end.since(start);
        let latest = (total / window.as_secs_f64()).min(f64::MAX);
        let kept = 0.5_f64.powf(window.div_duration_f64(self.half_life));
        self.rate = Some(self.rate.map_or(latest, |rate| rate * kept + latest * (1.0 - kept)));
        (self.window_start, self.window_total, self.first_record) = (end, Some(0.0), None);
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
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(5));
        meter.record(500.0, at(0));
        assert_eq!(meter.rate(at(1)), None);
        meter.record(500.0, at(5));
        assert_eq!(meter.rate(at(5)), Some(100.0));
        assert_eq!(meter.rate(at(15)), Some(25.0));
    }

    #[test]
    fn steady_work_has_a_steady_rate_however_seldom_it_is_recorded() {
        for period in 1..=10 {
            let mut meter = LoadMeter::new(at(0), Duration::from_secs(5));
            for second in 0..100 {
                if second % period == 0 {
                    meter.record(period as f64, at(second));
                }
                let rate = meter.rate(at(second));
                assert!(rate.map_or(second < 10, |rate| (rate - 1.0).abs() < 1e-9), "{period} s");
            }
        }
    }

    #[test]
    fn a_single_record_counts_once_no_other_follows() {
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(5));
        meter.record(500.0, at(0));
        assert_eq!(meter.rate(at(10)), Some(50.0));
    }

    #[test]
    fn a_first_record_is_not_lost_among_smaller_ones() {
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(5));
        meter.record(500.0, at(0));
        meter.record(0.0, at(5));
        assert_eq!(meter.rate(at(5)), Some(100.0));
    }

    #[test]
    fn invalid_amounts_are_ignored() {
        let mut meter = LoadMeter::new(at(0), Duration::from_secs(5));
        for amount in [f64::NAN, f64::INFINITY, -1.0] {
            meter.record(amount, at(1));
        }
        assert_eq!(meter.rate(at(60)), None);
    }
}
