//! Rolling deploys: a lease put on a worker that is about to go would only have to move again.

use leasehold_policy::{Claim, Snapshot, shares};

use crate::Settings;

/// How many times its usual share a new worker takes before old ones help. Two lets a new fleet
/// start beside the old one and take everything, yet keeps a lone canary from being swamped.
const NEW_WORKER_SHARES: f64 = 2.0;

/// Which workers run the new version, if a roll is under way.
///
/// The new version is the one whose workers are youngest on average, which holds for a rollback
/// too. To a fresh leader all are of one age, and the label that sorts last decides.
pub fn in_progress(fleet: &Snapshot, settings: &Settings) -> Option<Vec<bool>> {
    let label = settings.version_label.as_deref()?;
    let mut workers: Vec<_> =
        (fleet.workers.iter()).map(|worker| (worker.label(label), worker.age_ms)).collect();
    workers.sort_unstable();

    let newest = workers.chunk_by(|a, b| a.0 == b.0).max_by_key(|peers| {
        let total_age = peers.iter().fold(0, |sum, peer| peer.1.saturating_add(sum));
        let mean_age = total_age / peers.len() as u64;
        // Length before text, so that v10 follows v9.
        (std::cmp::Reverse(mean_age), peers[0].0.map(str::len))
    })?;
    let (version, last_joined_ms) = newest[0];

    let rolling = newest.len() < workers.len() && last_joined_ms < settings.roll_timeout_ms;
    let is_new = fleet.workers.iter().map(|worker| worker.label(label) == version);
    rolling.then(|| is_new.collect())
}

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
