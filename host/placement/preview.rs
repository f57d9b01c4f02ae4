//! What a policy would do, found by the steps of a real round without its writes.

use super::policy_input::{PolicyContext, Proposal};
use super::state::{LeaseSlot, PlacementState, WorkerStatus};
use crate::names::WorkerName;
use crate::policy::{Balance, PlannedMove, Policy, PolicyFailure, Preview, WorkerShare};

/// Runs one round, as if the fleet were not frozen. Returns its effect and the policy's next
/// state. This blocks.
pub(crate) fn dry_run(
    mut placement: PlacementState,
    context: PolicyContext,
    policy: &Policy,
) -> Result<(Preview, Vec<u8>), PolicyFailure> {
    placement.frozen = false;
    let mut proposal = placement.policy_input(context).run(policy)?;
    let state = std::mem::take(&mut proposal.state);
    Ok((placement.conclude(proposal), state))
}

impl PlacementState {
    /// The rest of a round, once the policy has answered.
    pub(super) fn conclude(&mut self, mut proposal: Proposal) -> Preview {
        let log = std::mem::take(&mut proposal.log);
        self.apply(proposal);
        let dropped = self.dropped.clone();
        self.place_unassigned();
        let (before, after) =
            (self.balance(|lease| lease.origin), self.balance(|lease| lease.worker));
        Preview { moves: self.moves().collect(), dropped, before, after, log }
    }

    pub fn moves(&self) -> impl Iterator<Item = PlannedMove> {
        let name = |worker: Option<usize>| worker.map(|worker| self.workers[worker].name.clone());
        self.leases.iter().filter(|lease| lease.worker != lease.origin).map(move |lease| {
            PlannedMove {
                key: lease.key.clone(),
                from: name(lease.origin),
                to: name(lease.worker),
                reason: lease.why_moved(),
            }
        })
    }

    /// Once the moves so far are done.
    pub fn resulting_balance(&self) -> Balance {
        self.balance(|lease| lease.worker)
    }

    fn balance(&self, place: impl Fn(&LeaseSlot) -> Option<usize>) -> Balance {
        let empty = |name: &WorkerName| WorkerShare { name: name.clone(), leases: 0, load: 0.0 };
        let mut workers: Vec<_> = self.workers.iter().map(|worker| empty(&worker.name)).collect();
        for (worker, lease) in self.leases.iter().filter_map(|lease| Some((place(lease)?, lease))) {
            workers[worker].leases += 1;
            workers[worker].load =
                (workers[worker].load + lease.load.unwrap_or_default()).min(f64::MAX);
        }
        let ratio = |amount: fn(&WorkerShare) -> f64| {
            let serving = (self.workers.iter().zip(&workers)).filter(|(worker, _)| {
                !matches!(worker.status, WorkerStatus::Leaving | WorkerStatus::Draining)
            });
            let (mut busiest, mut total, mut capacity) = (0.0_f64, 0.0, 0.0);
            for (worker, share) in serving {
                busiest = busiest.max(amount(share) / worker.capacity);
                (total, capacity) = (total + amount(share), capacity + worker.capacity);
            }
            Some(busiest * capacity / total).filter(|ratio| ratio.is_finite())
        };
        let (count_ratio, load_ratio) = (ratio(|it| it.leases.into()), ratio(|it| it.load));
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        Balance { count_ratio, load_ratio, workers }
    }
}
