//! Quotas during a rolling deploy.

use balancer::roll::NEW_WORKER_SHARES;
use leasehold_policy::{Claim, shares};

/// Narrows the claims so that held leases stay, and the others go to new workers first.
pub fn favour_new_workers(claims: &mut [Claim], is_new: &[bool], counts: &[usize], total: usize) {
    let usual = shares(total as f64, claims);
    let mut preferred = Vec::with_capacity(claims.len());
    for (worker, claim) in claims.iter_mut().enumerate() {
        claim.min = claim.min.max(claim.max.min(counts[worker] as f64));
        let wanted = if is_new[worker] { NEW_WORKER_SHARES * usual[worker] } else { 0.0 };
        preferred.push(wanted.ceil().min(claim.max).max(claim.min));
    }

    let all_fit = preferred.iter().sum::<f64>() >= total as f64;
    for (claim, preferred) in claims.iter_mut().zip(preferred) {
        if all_fit {
            claim.max = preferred;
        } else {
            claim.min = preferred;
        }
    }
}
