//! How much workers' loads swing of their own accord. An excess within that is not worth a move.

use crate::memory::Memory;
use crate::statistics::{common_part, median};

/// The band, in units of the median reversal. That is small, as many swings are not reversed.
const BAND: f64 = 16.0;

impl Memory {
    /// Adds what the load has done since the last plan to the present swing, which ends when due.
    pub fn note_load(&mut self, load: f64, now_ms: u64, interval_ms: u64) {
        let change = (load / self.planned_load).ln();
        if change.is_finite() {
            self.swings[0] += change;
        }
        if now_ms.saturating_sub(self.swing_began_ms) >= interval_ms {
            self.swings.rotate_right(1);
            (self.swings[0], self.swing_began_ms) = (0.0, now_ms);
        }
    }
}

/// Noise goes back at once, and a real shift of load lasts. So only the part of a swing counts that
/// the next one reverses.
pub fn noise_band(memories: &[Memory]) -> f64 {
    let pairs = memories.iter().flat_map(|memory| memory.swings[1..].array_windows());
    BAND * median(pairs.map(|&[later, earlier]| common_part(-later, earlier).abs()))
}
