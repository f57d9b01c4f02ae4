//! Consulting the active policy without ever depending on it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::policy_loader::{Loaded, PolicyLoader};
use super::shadow::Shadow;
use crate::fleet::rows::PolicyHealth;
use crate::member::Timing;
use crate::metrics::{self, Outcome};
use crate::placement::{PlacementState, PolicyContext, PolicyInput, Proposal};
use crate::policy::{Activation, PolicyFailure};
use crate::runtime::{Env, Executor, Instant, Task, millis};

/// How long a round waits for the policy. A later answer is applied by a later round.
const PATIENCE: Duration = Duration::from_millis(200);
/// A policy is asked at least once in this many lease durations.
const REGULAR_CALL: u32 = 3;
const FAILURES_TO_SET_ASIDE: u32 = 3;
/// A policy that was set aside is tried again after this many lease durations.
const SET_ASIDE_FOR: u32 = 6;

type Answer = Result<Proposal, PolicyFailure>;

pub(crate) struct PolicyRunner {
    env: Env,
    timing: Timing,
    term: Option<Term>,
    shadow: Option<Shadow>,
}

/// The time in which one activation is in force under this leader.
struct Term {
    activation: Activation,
    began: Instant,
    state: Vec<u8>,
    call: Option<Task<Answer>>,
    /// The board that it was last asked about. `None` means that it should be asked now.
    asked_about: Option<u64>,
    next_call: Instant,
    failures_in_a_row: u32,
    last_failure: Option<PolicyFailure>,
    dropped: BTreeMap<String, u32>,
    /// The board has changed since the call that is under way, or was last answered.
    behind: bool,
}

impl Term {
    fn is_set_aside(&self) -> bool {
        self.failures_in_a_row >= FAILURES_TO_SET_ASIDE
    }
}

impl PolicyRunner {
    pub fn new(env: Env, timing: Timing) -> Self {
        Self { env, timing, term: None, shadow: None }
    }

    /// Whether a round is needed even if the fleet has not changed.
    pub fn has_work(&self, policies: &mut PolicyLoader) -> bool {
        let shadow_has_work = self.shadow.as_ref().is_some_and(|it| it.has_work(self.env.now()));
        let loading = policies.active.as_mut().is_some_and(|(_, loader)| loader.get().is_none());
        shadow_has_work
            || self.term.as_ref().is_none_or(|term| {
                !loading && (term.call.is_some() || term.behind || self.env.now() >= term.next_call)
            })
    }

    pub fn health(&self) -> PolicyHealth {
        let Some(term) = &self.term else { return PolicyHealth::default() };
        PolicyHealth {
            of: Some(term.activation.clone()),
            failure: term.last_failure.clone(),
            set_aside: term.is_set_aside(),
            dropped: term.dropped.clone(),
            shadow: self.shadow.as_ref().map(Shadow::record),
        }
    }

    /// Afterwards every lease that can have a place has one.
    pub async fn advise(&mut self, placement: &mut PlacementState, policies: &mut PolicyLoader) {
        let fingerprint = placement.fingerprint();
        let regular = self.timing.lease * REGULAR_CALL;
        Shadow::follow(&mut self.shadow, &self.env, policies, placement, fingerprint, regular);
        self.consult(placement, fingerprint, policies).await;

        let policy_input =
            if self.term.as_ref().is_some_and(Term::is_set_aside) {
                Some(placement.policy_input(PolicyContext {
                    settings: "{}".into(),
                    ..PolicyContext::default()
                }))
            } else {
                placement.has_leases_to_place().then(|| placement.question_of_placing())
            };
        if let Some(policy_input) = policy_input
            && let Some(fallback) = policies.warm_fallback().wait().await
        {
            tracing::debug!("the fallback places leases");
            match ask(&self.env, fallback, policy_input).await {
                Ok(proposal) => placement.apply(proposal),
                Err(failure) => tracing::error!(%failure, "the fallback policy failed"),
            }
        }
        placement.place_the_rest();
    }

    async fn consult(
        &mut self,
        placement: &mut PlacementState,
        fingerprint: u64,
        policies: &mut PolicyLoader,
    ) {
        let Some((activation, loader)) = &mut policies.active else { return };
        let (env, now) = (&self.env, self.env.now());
        let give_up = now + PATIENCE.min(self.timing.beat() / 2);
        self.term.take_if(|term| term.activation != *activation);
        let term = self.term.get_or_insert_with(|| begin_term(activation, now));

        let changed = term.asked_about != Some(fingerprint) && !term.is_set_aside();
        if term.call.is_none()
            && (changed || now >= term.next_call)
            && let Some(Some(policy)) = env.before(give_up, loader.wait()).await
        {
            let policy_input = placement.policy_input(PolicyContext {
                settings: activation.settings.to_string(),
                seed: env.random(),
                now_ms: millis(now.since(term.began)),
                state: term.state.clone(),
            });
            let caller = env.clone();
            let call = async move { ask(&caller, policy, policy_input).await };
            term.call = Some(env.spawn(Executor::Protocol, call));
            term.asked_about = Some(fingerprint);
        }
        term.behind = term.asked_about != Some(fingerprint) && !term.is_set_aside();

        let Some(call) = &mut term.call else { return };
        let Some(answer) = env.before(give_up, call).await else {
            return tracing::debug!("the policy's answer is late");
        };
        term.call = None;
        match answer.unwrap_or_else(|| Err(PolicyFailure::crashed())) {
            Ok(proposal) => {
                accept(term, proposal, placement, now + self.timing.lease * REGULAR_CALL)
            }
            Err(failure) => reject(term, failure, now, self.timing),
        }
    }
}

fn begin_term(activation: &Activation, now: Instant) -> Term {
    tracing::info!(policy = %activation.name, digest = ?activation.digest, "running a policy");
    Term {
        activation: activation.clone(),
        began: now,
        state: Vec::new(),
        call: None,
        asked_about: None,
        next_call: now,
        failures_in_a_row: 0,
        last_failure: None,
        dropped: BTreeMap::new(),
        behind: true,
    }
}

fn accept(
    term: &mut Term,
    mut proposal: Proposal,
    placement: &mut PlacementState,
    next_call: Instant,
) {
    let policy = &term.activation.name;
    proposal.log.iter().for_each(|line| tracing::info!(%policy, line, "the policy logged"));
    term.state = std::mem::take(&mut proposal.state);
    placement.apply(proposal);
    if !placement.dropped.is_empty() && placement.dropped != term.dropped {
        tracing::info!(%policy, dropped = ?placement.dropped, "some of the policy's moves were dropped");
    }
    term.dropped = placement.dropped.clone();
    (term.failures_in_a_row, term.last_failure, term.next_call) = (0, None, next_call);
}

fn reject(term: &mut Term, failure: PolicyFailure, now: Instant, timing: Timing) {
    term.failures_in_a_row = term.failures_in_a_row.saturating_add(1);
    let (policy, log) = (&term.activation.name, &failure.log);
    if term.failures_in_a_row == FAILURES_TO_SET_ASIDE {
        tracing::error!(%policy, %failure, ?log, "the policy is set aside for the fallback");
    } else {
        tracing::warn!(%policy, %failure, "the policy failed");
    }
    term.next_call = if term.is_set_aside() { now + timing.lease * SET_ASIDE_FOR } else { now };
    (term.state, term.last_failure) = (Vec::new(), Some(failure));
}

async fn ask(env: &Env, policy: Loaded, policy_input: PolicyInput) -> Answer {
    let (policy, started) = (policy?, env.now());
    let answer = env.blocking(move || policy_input.run(&policy)).await;
    let answer = answer.unwrap_or_else(|| Err(PolicyFailure::crashed()));
    metrics::operation("policy", Outcome::of(&answer), env.now().since(started));
    answer
}
