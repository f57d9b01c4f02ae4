//! Running a candidate policy on the leader's inputs, and recording what it would have done.

use std::time::Duration;

use futures_util::FutureExt;

use super::policy_loader::PolicyLoader;
use crate::placement::{DryRun, PlacementState, PolicyContext};
use crate::policy::{Activation, PolicyFailure, Preview, Shadowing};
use crate::runtime::{Env, Executor, Instant, Task, millis};

type Answer = Result<(Preview, Vec<u8>), PolicyFailure>;

pub(super) struct Shadow {
    activation: Activation,
    began: Instant,
    state: Vec<u8>,
    call: Option<Task<Answer>>,
    last_input: Option<u64>,
    next_call: Instant,
    record: Shadowing,
}

impl Shadow {
    pub fn has_work(&self, now: Instant) -> bool {
        self.call.is_some() || now >= self.next_call
    }

    pub fn record(&self) -> Shadowing {
        self.record.clone()
    }

    /// Never waits: a slow candidate misses some rounds, and delays no round.
    pub fn follow(
        shadow: &mut Option<Self>,
        env: &Env,
        policies: &mut PolicyLoader,
        placement: &PlacementState,
        fingerprint: u64,
        regular_call: Duration,
    ) {
        let Some((activation, loader)) = &mut policies.shadow else { return *shadow = None };
        let now = env.now();
        shadow.take_if(|shadow| shadow.activation != *activation);
        let shadow = shadow.get_or_insert_with(|| Self::begin(activation, now));
        shadow.collect_answer();

        let due = shadow.last_input != Some(fingerprint) || now >= shadow.next_call;
        let (true, None, Some(policy)) = (due, &shadow.call, loader.get()) else { return };
        let context = PolicyContext {
            settings: activation.settings.to_string(),
            seed: env.random(),
            now_ms: millis(now.since(shadow.began)),
            state: shadow.state.clone(),
        };
        let (placement, caller, activation) = (placement.clone(), env.clone(), activation.clone());
        let at_ms = env.wall_ms();
        shadow.call = Some(env.spawn(Executor::Protocol, async move {
            let policy = policy?;
            let result = caller.blocking(move || {
                DryRun::begin(placement, &policy, activation, at_ms)?.one_round(context)
            });
            result.await.unwrap_or_else(|| Err(PolicyFailure::crashed()))
        }));
        (shadow.last_input, shadow.next_call) = (Some(fingerprint), now + regular_call);
    }

    fn begin(activation: &Activation, now: Instant) -> Self {
        Self {
            activation: activation.clone(),
            began: now,
            state: Vec::new(),
            call: None,
            last_input: None,
            next_call: now,
            record: Shadowing::new(activation.clone()),
        }
    }

    fn collect_answer(&mut self) {
        let Some(answer) = self.call.as_mut().and_then(FutureExt::now_or_never) else { return };
        self.call = None;
        self.record.record(answer.unwrap_or_else(|| Err(PolicyFailure::crashed())).map(
            |(preview, state)| {
                self.state = state;
                preview
            },
        ));
    }
}
