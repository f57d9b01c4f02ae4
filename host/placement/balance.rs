//! A round's moves and its balance, as operators are shown them.

use super::metric_model::highest_over_mean;
use super::state::{LeaseSlot, PlacementState};
use crate::policy::{Balance, PlannedMove, WorkerShare};

impl PlacementState {
    pub fn moves(&self) -> impl Iterator<Item = PlannedMove> {
        let name = |worker: Option<usize>| worker.map(|worker| self.workers[worker].name.clone());
        // A lease with nowhere to go has its holder as its origin until that has let go.
        let is_moved =
            |it: &&LeaseSlot| it.worker != it.origin && (it.worker.is_some() || it.listed);
        self.leases.iter().filter(is_moved).map(move |lease| PlannedMove {
            key: lease.key.clone(),
            from: name(lease.origin),
            to: name(lease.worker),
            reason: lease.why_moved(),
        })
    }

    /// Once the moves so far are done.
    pub fn resulting_balance(&self) -> Balance {
        self.balance(|lease| lease.worker, &[])
    }

    /// `readings` has each worker's value of the metric that is evened out, or is empty.
    pub(super) fn balance(
        &self,
        place: impl Fn(&LeaseSlot) -> Option<usize>,
        readings: &[Option<f64>],
    ) -> Balance {
        let workers = self.workers.iter().enumerate().map(|(index, worker)| {
            let metric = readings.get(index).copied().flatten();
            WorkerShare { name: worker.name.clone(), leases: 0, load: 0.0, metric }
        });
        let mut workers = Vec::from_iter(workers);
        for (worker, lease) in self.leases.iter().filter_map(|lease| Some((place(lease)?, lease))) {
            workers[worker].leases += 1;
            workers[worker].load =
                (workers[worker].load + lease.load.unwrap_or_default()).min(f64::MAX);
        }
        let serving = || self.workers.iter().zip(&workers).filter(|(it, _)| it.is_in_service());
        let ratio = |amount: fn(&WorkerShare) -> f64| {
            let (mut busiest, mut total, mut capacity) = (0.0_f64, 0.0, 0.0);
            for (worker, share) in serving() {
                busiest = busiest.max(amount(share) / worker.capacity);
                (total, capacity) = (total + amount(share), capacity + worker.capacity);
            }
            Some(busiest * capacity / total).filter(|ratio| ratio.is_finite())
        };
        let (count_ratio, load_ratio) = (ratio(|it| it.leases.into()), ratio(|it| it.load));
        let metric_ratio = highest_over_mean(serving().filter_map(|(_, share)| share.metric));
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        Balance { count_ratio, load_ratio, metric_ratio, workers }
    }
}
