//! Dividing a total in proportion, within bounds.

/// One party's claim on a total.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// Its size relative to the others.
    pub weight: f64,
    /// The least that it must get. This prevails over `max`.
    pub min: f64,
    /// The most that it may get.
    pub max: f64,
}

impl Claim {
    fn at(&self, level: f64) -> f64 {
        // Plain comparisons: WebAssembly has no instruction for `f64::min`, and `clamp` can panic.
        let share = level * self.weight;
        let share = if share < self.max { share } else { self.max };
        if share > self.min { share } else { self.min }
    }
}

/// Divides `total` in proportion to weight. What a bound keeps from one claim, or forces on it,
/// is shared among the rest. The shares add up to `total` unless the bounds forbid that.
pub fn shares(total: f64, claims: &[Claim]) -> Vec<f64> {
    let at = |level: u64| claims.iter().map(move |claim| claim.at(f64::from_bits(level)));
    // Positive floats are ordered as their bits are, so 63 halvings find the level at any scale.
    let (mut low, mut high) = (0, f64::MAX.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        if at(middle).sum::<f64>() < total {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    at(high).collect()
}
