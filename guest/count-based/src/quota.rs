//! How many leases each worker should have.

use std::collections::BinaryHeap;

use leasehold_policy::{Claim, Snapshot, shares};

/// A share this close to a whole number is that number, but for rounding error.
const EPSILON: f64 = 1e-7;

/// Each worker claims by capacity: at least the leases that cannot leave it, and at most its cap.
pub fn claims(fleet: &Snapshot, counts: &[usize], movable: &[Vec<usize>]) -> Vec<Claim> {
    (fleet.workers.iter().enumerate())
        .map(|(index, worker)| Claim {
            // Any smaller, and no finite level would fill it.
            weight: worker.capacity.max(1e-290),
            min: (counts[index] - movable[index].len()) as f64,
            max: worker.max_leases.into(),
        })
        .collect()
}

/// Rounds each exact share down or up, so that the quotas add up to `total` where caps allow.
///
/// Rounding up saves a move only on a worker that has the extra lease already, so those come
/// first. No other rounding needs fewer moves.
pub fn apportion(total: usize, claims: &[Claim], counts: &[usize]) -> Vec<usize> {
    let mut quotas = Vec::with_capacity(claims.len());
    let mut may_round_up = BinaryHeap::new();
    for (worker, share) in shares(total as f64, claims).into_iter().enumerate() {
        let quota = (share + EPSILON) as usize;
        let fraction = share - quota as f64;
        if fraction > EPSILON {
            may_round_up.push((counts[worker] > quota, fraction.to_bits(), worker));
        }
        quotas.push(quota);
    }
    let spare = total.saturating_sub(quotas.iter().sum());
    for (_, _, worker) in std::iter::from_fn(|| may_round_up.pop()).take(spare) {
        quotas[worker] += 1;
    }
    quotas
}
