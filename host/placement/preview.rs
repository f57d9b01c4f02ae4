//! What a policy would do, found by the steps of real rounds without their writes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::metric_model::{CPU, costs, own_readings, worker_loads};
use super::policy_input::PolicyContext;
use super::state::{CALL_INTERVAL, LeaseSlot, PlacementState, full_budget};
use crate::policy::{Activation, PlannedMove, Policy, PolicyFailure, Preview, STOCK};
use crate::runtime::millis;

/// A fleet has settled once this many rounds in a row move nothing. That outlasts the stock
/// policies' timers at the default lease duration.
const QUIET_ROUNDS: u32 = 24;
const MAX_ROUNDS: u32 = 200;

/// Its methods block while the policy runs.
pub(crate) struct DryRun<'a> {
    placement: PlacementState,
    policy: &'a Policy,
    preview: Preview,
    /// What a unit of load adds on each worker, for CPU and for the metric that is evened out.
    costs: BTreeMap<String, Vec<Option<f64>>>,
    /// For each lease that has moved, where it began and why it moved last.
    moved: BTreeMap<usize, (Option<usize>, String)>,
}

/// Those that were given, over the policy's defaults.
fn effective_settings(activation: &Activation, policy: &Policy) -> Result<Value, PolicyFailure> {
    let mut settings = policy.metadata()?.default_settings;
    if let Some((all, given)) = settings.as_object_mut().zip(activation.settings.as_object()) {
        all.extend(given.clone());
    }
    Ok(settings)
}

impl<'a> DryRun<'a> {
    /// It goes on as if the fleet were not frozen.
    pub fn begin(
        mut placement: PlacementState,
        policy: &'a Policy,
        activation: Activation,
        at_ms: u64,
    ) -> Result<Self, PolicyFailure> {
        let settings = effective_settings(&activation, policy)?;
        let (warnings, evens_out) =
            (placement.warnings_for(&settings), placement.evened_out(&activation, &settings));
        let policy_and_time = Preview { policy: Some(activation), at_ms, ..Preview::default() };
        let mut preview = Preview { evens_out, warnings, ..policy_and_time };
        preview.before = placement.balance(|it| it.origin, &placement.readings(&preview));
        placement.frozen = false;

        let loads = placement.loads(|lease| lease.origin);
        let costs = [CPU].into_iter().chain(preview.worker_metric()).map(|name| {
            let readings = own_readings(name, placement.workers.iter().map(|it| &it.metrics));
            (name.to_owned(), costs(&readings, &loads))
        });
        Ok(Self { costs: costs.collect(), placement, policy, preview, moved: BTreeMap::new() })
    }

    /// Also returns the policy's next state.
    pub fn one_round(
        mut self,
        context: PolicyContext,
    ) -> Result<(Preview, Vec<u8>), PolicyFailure> {
        let state = self.round(context)?;
        Ok((self.finish(), state))
    }

    /// Plays rounds from a blank state, as after an activation. Loads stay as they are.
    pub fn until_settled(
        mut self,
        seed: u64,
        has_time: impl Fn() -> bool,
    ) -> Result<Preview, PolicyFailure> {
        let settings = self.preview.policy.as_ref().map(|it| it.settings.to_string());
        let interval = self.placement.lease_duration * CALL_INTERVAL;
        let (mut state, mut last_move) = (Vec::new(), 0);
        for round in 0..MAX_ROUNDS {
            let (settings, seed) = (settings.clone().unwrap_or_default(), seed ^ u64::from(round));
            let (now_ms, earlier_moves) = (millis(interval * round), self.preview.total_moves);
            self.preview.played_ms = now_ms;
            state = self.round(PolicyContext { settings, seed, now_ms, state })?;
            if self.preview.total_moves > earlier_moves {
                last_move = round;
            } else if round - last_move >= QUIET_ROUNDS {
                self.preview.settles_after_ms = Some(millis(interval * last_move));
                break;
            }
            if round > 0 && !has_time() {
                break;
            }
            self.pass(interval);
        }
        Ok(self.finish())
    }

    fn round(&mut self, context: PolicyContext) -> Result<Vec<u8>, PolicyFailure> {
        let mut proposal = self.placement.policy_input(context).run(self.policy)?;
        let state = std::mem::take(&mut proposal.state);
        if self.preview.played_ms == 0 {
            self.preview.log = std::mem::take(&mut proposal.log);
        }
        self.placement.apply(proposal);
        self.placement.place_unassigned();
        for (reason, count) in std::mem::take(&mut self.placement.dropped) {
            let worst = self.preview.dropped.entry(reason).or_default();
            *worst = count.max(*worst);
        }
        for (index, lease) in self.placement.leases.iter().enumerate() {
            if lease.worker != lease.origin {
                self.moved.entry(index).or_insert((lease.origin, String::new())).1 =
                    lease.why_moved();
                self.preview.total_moves += 1;
            }
        }
        Ok(state)
    }

    /// The moves complete. Workers report what they measured before them, so readings lag a round.
    fn pass(&mut self, interval: Duration) {
        let elapsed_ms = millis(interval);
        for worker in &mut self.placement.workers {
            worker.age_ms = worker.age_ms.saturating_add(elapsed_ms);
            worker.metrics_age_ms = worker.metrics_age_ms.saturating_add(elapsed_ms);
            worker.declined.clear();
            worker.warm_ups = None;
        }
        self.measure(|lease| lease.origin);
        for lease in &mut self.placement.leases {
            let earlier_ms = if lease.worker == lease.origin { lease.held_ms } else { 0 };
            *lease = LeaseSlot {
                label_set: lease.label_set,
                load: lease.load,
                held_ms: earlier_ms.saturating_add(elapsed_ms),
                pin: lease.pin.take(),
                failing: lease.failing,
                failures: lease.failures,
                ..LeaseSlot::at(lease.key.clone(), lease.worker)
            };
        }
        self.placement.budget = full_budget(self.placement.leases.len());
        self.placement.enforce_rules();
    }

    fn measure(&mut self, place: fn(&LeaseSlot) -> Option<usize>) {
        let loads = self.placement.loads(place);
        for (name, costs) in &self.costs {
            for ((worker, cost), load) in self.placement.workers.iter_mut().zip(costs).zip(&loads) {
                let Some((reading, cost)) = worker.metrics.get_mut(name).zip(*cost) else {
                    continue;
                };
                if (cost * load - *reading).abs() > 1e-9 * reading.abs() {
                    (*reading, worker.metrics_age_ms) = (cost * load, 0);
                }
            }
        }
    }

    fn finish(mut self) -> Preview {
        self.measure(|lease| lease.worker);
        let Self { placement, preview, moved, .. } = self;
        let name = |worker: Option<usize>| worker.map(|it| placement.workers[it].name.clone());
        let moves = moved.into_iter().filter_map(|(index, (from, reason))| {
            let LeaseSlot { ref key, worker: to, .. } = placement.leases[index];
            (from != to).then(|| PlannedMove {
                key: key.clone(),
                from: name(from),
                to: name(to),
                reason,
            })
        });
        let after = placement.balance(|lease| lease.worker, &placement.readings(&preview));
        Preview { moves: moves.collect(), after, ..preview }
    }
}

impl PlacementState {
    /// A policy names what it evens out in a setting called `metric`.
    fn evened_out(&self, activation: &Activation, settings: &Value) -> Option<String> {
        let is_stock = STOCK.iter().any(|stock| stock.name == activation.name);
        let readings = |name| own_readings(name, self.workers.iter().map(|it| &it.metrics));
        match settings["metric"].as_str() {
            None if is_stock => Some("leases".into()),
            Some(name) if is_stock && readings(name).iter().all(Option::is_none) => {
                Some("load".into())
            }
            named => named.map(str::to_owned),
        }
    }

    fn loads(&self, place: fn(&LeaseSlot) -> Option<usize>) -> Vec<f64> {
        worker_loads(self.workers.len(), self.leases.iter().map(|it| (place(it), it.load)))
    }

    fn readings(&self, preview: &Preview) -> Vec<Option<f64>> {
        let name = preview.worker_metric();
        self.workers.iter().map(|worker| worker.metrics.get(name?).copied()).collect()
    }
}
