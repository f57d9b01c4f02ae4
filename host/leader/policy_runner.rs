//! Calling the active policy, with the fallback for whatever it leaves undone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::policy_loader::{Loaded, PolicyLoader};
use super::shadow::Shadow;
use crate::fleet::rows::PolicyHealth;
use crate::member::Timing;
use crate::metrics::{self, Outcome};
use crate::placement::{CALL_INTERVAL, PlacementState, PolicyContext, PolicyInput, Proposal};
use crate::policy::{Activation, PolicyFailure};
use crate::runtime::{Env, Executor, Instant, Task, millis};

/// How long a round waits for the policy. A later answer is applied by a later round.
const POLICY_WAIT: Duration = Duration::from_millis(200);
/// The same, in a round that an operator waits for.
const URGENT_POLICY_WAIT: Duration = Duration::from_millis(10);
const FAILURES_TO_SET_ASIDE: u32 = 3;
/// A policy that was set aside is tried again after this many lease durations.
const SET_ASIDE_FOR: u32 = 6;

type PlanResult = Result<Proposal, PolicyFailure>;

pub(crate) struct PolicyRunner {
    env: Env,
    timing: Timing,
    active: Option<ActivePolicy>,
    shadow: Option<Shadow>,
}

/// One activation, for as long as it is in force under this leader.
struct ActivePolicy {
    activation: Activation,
    began: Instant,
    state: Vec<u8>,
    call: Option<Task<PlanResult>>,
    /// The fingerprint of its last input. `None` means that it should be asked now.
    last_input: Option<u64>,
    next_call: Instant,
    failures_in_a_row: u32,
    last_failure: Option<PolicyFailure>,
    dropped: BTreeMap<String, u32>,
    /// The fleet has changed since its last input.
    behind: bool,
}

impl ActivePolicy {
    fn is_set_aside(&self) -> bool {
        self.failures_in_a_row >= FAILURES_TO_SET_ASIDE
    }
}

impl PolicyRunner {
    pub fn new(env: Env, timing: Timing) -> Self {
        Self { env, timing, active: None, shadow: None }
    }

    /// Whether a round is needed even if the fleet has not changed.
    pub fn has_work(&self, policies: &mut PolicyLoader) -> bool {
        let shadow_has_work = self.shadow.as_ref().is_some_and(|it| it.has_work(self.env.now()));
        let loading = policies.active.as_mut().is_some_and(|(_, loader)| loader.get().is_none());
        shadow_has_work
            || self.active.as_ref().is_none_or(|active| {
                !loading
                    && (active.call.is_some()
                        || active.behind
                        || self.env.now() >= active.next_call)
            })
    }

    pub fn health(&self) -> PolicyHealth {
        let Some(active) = &self.active else { return PolicyHealth::default() };
        PolicyHealth {
            of: Some(active.activation.clone()),
            failure: active.last_failure.clone(),
            set_aside: active.is_set_aside(),
            dropped: active.dropped.clone(),
            shadow: self.shadow.as_ref().map(Shadow::record),
        }
    }

    /// Afterwards every lease that some worker can take is assigned.
    pub async fn place(&mut self, placement: &mut PlacementState, policies: &mut PolicyLoader) {
        let fingerprint = placement.fingerprint();
        let regular = self.timing.lease * CALL_INTERVAL;
        Shadow::follow(&mut self.shadow, &self.env, policies, placement, fingerprint, regular);
        self.consult(placement, fingerprint, policies).await;
        placement.place_unassigned();
        if self.active.as_ref().is_some_and(ActivePolicy::is_set_aside) {
            placement.even_out_counts();
        }
    }

    async fn consult(
        &mut self,
        placement: &mut PlacementState,
        fingerprint: u64,
        policies: &mut PolicyLoader,
    ) {
        let Some((activation, loader)) = &mut policies.active else { return };
        let (env, now) = (&self.env, self.env.now());
        let wait = if placement.is_urgent() { URGENT_POLICY_WAIT } else { POLICY_WAIT };
        let give_up = now + wait.min(self.timing.beat() / 2);
        self.active.take_if(|active| active.activation != *activation);
        let active = self.active.get_or_insert_with(|| activate(activation, now));

        let changed = active.last_input != Some(fingerprint) && !active.is_set_aside();
        if active.call.is_none()
            && (changed || now >= active.next_call)
            && let Some(Some(policy)) = env.before(give_up, loader.wait()).await
        {
            let policy_input = placement.policy_input(PolicyContext {
                settings: activation.settings.to_string(),
                seed: env.random(),
                now_ms: millis(now.since(active.began)),
                state: active.state.clone(),
            });
            let caller = env.clone();
            let call = async move { ask(&caller, policy, policy_input).await };
            active.call = Some(env.spawn(Executor::Protocol, call));
            active.last_input = Some(fingerprint);
        }
        active.behind = active.last_input != Some(fingerprint) && !active.is_set_aside();

        let Some(call) = &mut active.call else { return };
        let Some(answer) = env.before(give_up, call).await else {
            return tracing::debug!("the policy's answer is late");
        };
        active.call = None;
        match answer.unwrap_or_else(|| Err(PolicyFailure::crashed())) {
            Ok(proposal) => {
                accept(active, proposal, placement, now + self.timing.lease * CALL_INTERVAL)
            }
            Err(failure) => reject(active, failure, now, self.timing),
        }
    }
}

fn activate(activation: &Activation, now: Instant) -> ActivePolicy {
    tracing::info!(policy = %activation.name, digest = ?activation.digest, "running a policy");
    ActivePolicy {
        activation: activation.clone(),
        began: now,
        state: Vec::new(),
        call: None,
        last_input: None,
        next_call: now,
        failures_in_a_row: 0,
        last_failure: None,
        dropped: BTreeMap::new(),
        behind: true,
    }
}

fn accept(
    active: &mut ActivePolicy,
    mut proposal: Proposal,
    placement: &mut PlacementState,
    next_call: Instant,
) {
    let policy = &active.activation.name;
    proposal.log.iter().for_each(|line| tracing::info!(%policy, line, "the policy logged"));
    active.state = std::mem::take(&mut proposal.state);
    placement.apply(proposal);
    if !placement.dropped.is_empty() && placement.dropped != active.dropped {
        tracing::info!(%policy, dropped = ?placement.dropped, "some of the policy's moves were dropped");
    }
    active.dropped = placement.dropped.clone();
    (active.failures_in_a_row, active.last_failure, active.next_call) = (0, None, next_call);
}

fn reject(active: &mut ActivePolicy, failure: PolicyFailure, now: Instant, timing: Timing) {
    active.failures_in_a_row = active.failures_in_a_row.saturating_add(1);
    let (policy, log) = (&active.activation.name, &failure.log);
    if active.failures_in_a_row == FAILURES_TO_SET_ASIDE {
        tracing::error!(%policy, %failure, ?log, "the policy is set aside for the fallback");
    } else {
        tracing::warn!(%policy, %failure, "the policy failed");
    }
    active.next_call = if active.is_set_aside() { now + timing.lease * SET_ASIDE_FOR } else { now };
    (active.state, active.last_failure) = (Vec::new(), Some(failure));
}

async fn ask(env: &Env, policy: Loaded, policy_input: PolicyInput) -> PlanResult {
    let (policy, started) = (policy?, env.now());
    let answer = env.blocking(move || policy_input.run(&policy)).await;
    let answer = answer.unwrap_or_else(|| Err(PolicyFailure::crashed()));
    metrics::operation("policy", Outcome::of(&answer), env.now().since(started));
    answer
}
