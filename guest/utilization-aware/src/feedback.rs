//! Learns from worker metrics what load costs on each worker.
//!
//! A cost is corrected only for what is both uneven in the readings and not explained by load. So a
//! metric that leases do not drive, such as the CPU of a shared machine, leaves the costs alone.

use leasehold_policy::{Snapshot, log};

use crate::Settings;
use crate::memory::{self, Memory};
use crate::readings::Readings;
use crate::statistics::{common_part, median};
use crate::swings::noise_band;

/// No worker is believed to be more than this many times slower or faster than is typical.
const MAX_SLOWNESS: f64 = 8.0;
/// How many samples in a row must show an error. They span about `settle-ms`.
const CONFIRMING_SAMPLES: usize = 3;
/// An error must be this many times the usual change from one sample to the next.
const NOISE_FACTOR: f64 = 2.0;
/// This part of the threshold is the least that is worth correcting.
const FINE: f64 = 0.4;
/// A worker that stays above the fine threshold for this many times `settle-ms` gives leases.
const PATIENCE: u64 = 5;

pub struct Feedback<'a> {
    fleet: &'a Snapshot,
    settings: &'a Settings,
    readings: Readings,
    memories: Vec<Memory>,
}

/// One worker against the mean of those that have a reading, as logarithms.
struct Deviation {
    worker: usize,
    reading: f64,
    measured: f64,
    /// By its load and its slowness.
    expected: f64,
}

impl<'a> Feedback<'a> {
    /// Takes in the snapshot's readings, given the weight of each worker's leases.
    pub fn observe(fleet: &'a Snapshot, settings: &'a Settings, loads: &[f64]) -> Self {
        let (readings, memories) = (Readings::of(fleet, settings), memory::recall(fleet));
        let mut feedback = Self { fleet, settings, readings, memories };
        if fleet.state.is_empty() {
            feedback.assume_costs(loads);
            feedback.say_if_idle();
        }
        feedback.learn(loads);
        let interval_ms = feedback.sample_interval_ms();
        for (memory, &load) in feedback.memories.iter_mut().zip(loads) {
            memory.note_load(load, fleet.now_ms, interval_ms);
        }
        feedback
    }

    /// What this call evens out.
    pub fn measure(&self) -> &str {
        if self.readings.values.iter().any(Option::is_some) {
            &self.settings.metric
        } else {
            "load"
        }
    }

    pub fn speeds(&self) -> Vec<f64> {
        let workers = self.fleet.workers.iter().zip(&self.memories);
        workers.map(|(worker, memory)| balancer::capacity(worker) / memory.slowness).collect()
    }

    /// How far above its share each worker may be. The longer an excess lasts, the less is allowed.
    pub fn bands(&self) -> Vec<f64> {
        let (threshold, settle_ms) = (self.settings.threshold, self.settings.settle_ms(self.fleet));
        let noise = noise_band(&self.memories);
        let band = |(reading, memory): (&Option<f64>, &Memory)| {
            let above_ms = self.fleet.now_ms.saturating_sub(memory.even_at_ms);
            if self.readings.are_idle && reading.is_some() {
                f64::INFINITY
            } else if memory.was_just_corrected() || above_ms > settle_ms.saturating_mul(PATIENCE) {
                self.fine_threshold()
            } else if above_ms >= settle_ms {
                threshold.max(noise)
            } else {
                (2.0 * threshold).max(noise)
            }
        };
        self.readings.values.iter().zip(&self.memories).map(band).collect()
    }

    /// What to remember, now that the plan leaves each worker with this load and this much of its share.
    pub fn into_state(mut self, loads: &[f64], fullness: &[f64]) -> Vec<u8> {
        let highest = 1.0 + self.fine_threshold();
        for ((memory, &load), &fullness) in self.memories.iter_mut().zip(loads).zip(fullness) {
            memory.planned_load = load;
            if fullness <= highest {
                memory.even_at_ms = self.fleet.now_ms;
            }
        }
        memory::store(self.fleet, &self.memories)
    }

    /// A preview shows this, where it explains why uneven load stays.
    fn say_if_idle(&self) {
        if self.readings.are_idle && self.readings.values.iter().any(Option::is_some) {
            let metric = &self.settings.metric;
            log(&format!(
                "every {metric} reading is below `idle-below`, so no worker needs relief"
            ));
        }
    }

    /// A little less than half of `settle-ms`, so that a call that comes slightly early counts.
    fn sample_interval_ms(&self) -> u64 {
        self.settings.settle_ms(self.fleet) / 20 * 9
    }

    fn fine_threshold(&self) -> f64 {
        self.settings.threshold * FINE
    }

    fn deviations(&self, loads: &[f64]) -> Vec<Deviation> {
        let usable = self.readings.values.iter().zip(self.speeds()).enumerate();
        let usable = usable.filter(|_| !self.readings.are_idle);
        let usable = Vec::from_iter(
            usable.filter_map(|(worker, (&it, speed))| Some((worker, it?, loads[worker] / speed))),
        );
        let count = usable.len() as f64;
        let mean_reading: f64 = usable.iter().map(|&(_, reading, _)| reading / count).sum();
        let mean_level: f64 = usable.iter().map(|&(_, _, level)| level / count).sum();
        let deviations = usable.into_iter().map(|(worker, reading, level)| Deviation {
            worker,
            reading,
            measured: (reading / mean_reading).max(1.0 / MAX_SLOWNESS).ln(),
            expected: (level / mean_level).ln(),
        });
        deviations.filter(|it| it.measured.is_finite() && it.expected.is_finite()).collect()
    }

    /// Uneven loads under even readings may be an earlier leader's work, which should not be undone.
    fn assume_costs(&mut self, loads: &[f64]) {
        let unseen = |it: &Deviation| common_part(it.expected, it.expected - it.measured);
        let deviations = self.deviations(loads);
        if deviations.iter().any(|it| unseen(it).abs() > 2.0 * self.settings.threshold) {
            for deviation in &deviations {
                self.memories[deviation.worker].scale(-unseen(deviation));
            }
        }
    }

    fn learn(&mut self, loads: &[f64]) {
        let deviations = self.deviations(loads);
        deviations.iter().for_each(|deviation| self.sample(deviation));
        let least = self.fine_threshold().max(NOISE_FACTOR * self.noise());
        for Deviation { worker, reading, .. } in deviations {
            let memory = &mut self.memories[worker];
            let latest = memory.errors.into_iter().take(CONFIRMING_SAMPLES);
            let error = latest.reduce(common_part).unwrap_or_default();
            // A reading that does not follow the load is stuck, and would drive every lease away.
            let is_same = reading == memory.learned_from;
            let load_change = (loads[worker] / memory.learned_at_load - 1.0).abs();
            let is_stuck = is_same && load_change > self.settings.threshold;
            if memory.fresh_samples >= CONFIRMING_SAMPLES as u64 && error.abs() > least && !is_stuck
            {
                memory.scale((self.settings.dampening * error.exp_m1()).ln_1p());
                memory.fresh_samples = 0;
                if !is_same {
                    (memory.learned_from, memory.learned_at_load) = (reading, loads[worker]);
                }
            }
        }
    }

    fn sample(&mut self, &Deviation { worker, reading, measured, expected }: &Deviation) {
        let (step, now_ms) = (self.settings.threshold / 2.0, self.fleet.now_ms);
        let interval_ms = self.sample_interval_ms();
        let memory = &mut self.memories[worker];
        let is_first = memory.last_reading.is_nan();
        if !is_first && now_ms.saturating_sub(memory.sampled_at_ms) < interval_ms {
            return;
        }
        // With no time to settle, one sample is as good as several.
        for _ in 0..if interval_ms == 0 { CONFIRMING_SAMPLES } else { 1 } {
            memory.errors.rotate_right(1);
            memory.errors[0] = common_part(measured, measured - expected);
            memory.fresh_samples = memory.fresh_samples.saturating_add(1);
        }
        // An assumed cost fades with each new reading, until a reading shows that it is real.
        if memory.learned_from.is_nan() && !is_first && reading != memory.last_reading {
            memory.scale(-memory.slowness.ln().clamp(-step, step));
        }
        (memory.last_reading, memory.sampled_at_ms) = (reading, now_ms);
    }

    /// The median change from one sample to the next, over all workers.
    fn noise(&self) -> f64 {
        let pairs = self.memories.iter().flat_map(|memory| memory.errors.array_windows());
        median(pairs.map(|[later, earlier]| (later - earlier).abs()))
    }
}

impl Memory {
    fn was_just_corrected(&self) -> bool {
        !self.learned_from.is_nan() && self.fresh_samples < CONFIRMING_SAMPLES as u64
    }

    fn scale(&mut self, logarithm: f64) {
        self.slowness = (self.slowness * logarithm.exp()).clamp(1.0 / MAX_SLOWNESS, MAX_SLOWNESS);
    }
}
