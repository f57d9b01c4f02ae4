//! Rolling deploys: a lease put on a worker that is about to go would only have to move again.

use leasehold_policy::Snapshot;

use crate::LabelSettings;

/// How many times its usual share a new worker takes before old ones help. Two lets a new fleet
/// start beside the old one and take everything, yet keeps a lone canary from being swamped.
pub const NEW_WORKER_SHARES: f64 = 2.0;

/// Which workers run the new version, if a roll is under way.
///
/// The new version is the one whose workers are youngest on average, which holds for a rollback
/// too. Among equals, the label that sorts last decides.
pub fn in_progress(fleet: &Snapshot, settings: &LabelSettings) -> Option<Vec<bool>> {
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
