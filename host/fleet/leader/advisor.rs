//! Consulting the active policy without ever depending on it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::loader::{Loaded, Policies};
use super::shadow::Shadow;
use crate::fleet::placement::{Board, Briefing, Proposal, Question};
use crate::fleet::rows::PolicyHealth;
use crate::member::Timing;
use crate::metrics::{self, Outcome};
use crate::policy::{Activation, PolicyFailure};
use crate::runtime::{Env, Instant, Lane, Task, millis};

/// How long a round waits for the policy. A later answer is applied by a later round.
const PATIENCE: Duration = Duration::from_millis(200);
/// A policy is asked at least once in this many lease durations.
const REGULAR_CALL: u32 = 3;
const FAILURES_TO_SET_ASIDE: u32 = 3;
/// A policy that was set aside is tried again after this many lease durations.
const SET_ASIDE_FOR: u32 = 6;

type Answer = Result<Proposal, PolicyFailure>;

pub(crate) struct Advisor {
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

impl Advisor {
    pub fn new(env: Env, timing: Timing) -> Self {
        Self { env, timing, term: None, shadow: None }
    }

    /// Whether a round is needed even if the fleet has not changed.
    pub fn has_work(&self, policies: &mut Policies) -> bool {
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
    pub async fn advise(&mut self, board: &mut Board, policies: &mut Policies) {
        let fingerprint = board.fingerprint();
        let regular = self.timing.lease * REGULAR_CALL;
        Shadow::follow(&mut self.shadow, &self.env, policies, board, fingerprint, regular);
        self.consult(board, fingerprint, policies).await;

        let question = if self.term.as_ref().is_some_and(Term::is_set_aside) {
            Some(board.question(Briefing { settings: "{}".into(), ..Briefing::default() }))
        } else {
            board.has_leases_to_place().then(|| board.question_of_placing())
        };
        if let Some(question) = question
            && let Some(fallback) = policies.warm_fallback().wait().await
        {
            tracing::debug!("the fallback places leases");
            match ask(&self.env, fallback, question).await {
                Ok(proposal) => board.apply(proposal),
                Err(failure) => tracing::error!(%failure, "the fallback policy failed"),
            }
        }
        board.place_the_rest();
    }

    async fn consult(&mut self, board: &mut Board, fingerprint: u64, policies: &mut Policies) {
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
            let question = board.question(Briefing {
                settings: activation.settings.to_string(),
                seed: env.random(),
                now_ms: millis(now.since(term.began)),
                state: term.state.clone(),
            });
            let caller = env.clone();
            let call = async move { ask(&caller, policy, question).await };
            term.call = Some(env.spawn(Lane::Protocol, call));
            term.asked_about = Some(fingerprint);
        }
        term.behind = term.asked_about != Some(fingerprint) && !term.is_set_aside();

        let Some(call) = &mut term.call else { return };
        let Some(answer) = env.before(give_up, call).await else {
            return tracing::debug!("the policy's answer is late");
        };
        term.call = None;
        match answer.unwrap_or_else(|| Err(PolicyFailure::crashed())) {
            Ok(proposal) => accept(term, proposal, board, now + self.timing.lease * REGULAR_CALL),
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

fn accept(term: &mut Term, mut proposal: Proposal, board: &mut Board, next_call: Instant) {
    let policy = &term.activation.name;
    proposal.log.iter().for_each(|line| tracing::info!(%policy, line, "the policy logged"));
    term.state = std::mem::take(&mut proposal.state);
    board.apply(proposal);
    if !board.dropped.is_empty() && board.dropped != term.dropped {
        tracing::info!(%policy, dropped = ?board.dropped, "some of the policy's moves were dropped");
    }
    term.dropped = board.dropped.clone();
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

async fn ask(env: &Env, policy: Loaded, question: Question) -> Answer {
    let (policy, started) = (policy?, env.now());
    let answer = env.blocking(move || question.put_to(&policy)).await;
    let answer = answer.unwrap_or_else(|| Err(PolicyFailure::crashed()));
    metrics::operation("policy", Outcome::of(&answer), env.now().since(started));
    answer
}
