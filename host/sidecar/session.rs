//! One client's session: the events that it was sent, and how long its grants are valid.
//!
//! A client counts each time that it is given from the moment at which it *sent* its poll. That is
//! before the poll was received, so its deadlines fall before ours however late a response comes.
//! No time given reaches past:
//!
//! - the deadline of the member that holds the lease;
//! - the end of the lease's handoff timeout, when it is freed whatever the client does;
//! - one term after the poll was received, when the session may expire.

mod warm_ups;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use self::warm_ups::ClientWarmUps;
use crate::loopback::Secret;
use crate::member::Timing;
use crate::runtime::{Instant, drift, millis};
use crate::{Checkpoint, Error, Key, Labels, Lease, LossReason, Result, Token};

/// The rest follow in the next response.
const MAX_GRANTS_PER_RESPONSE: usize = 500;
const MAX_POLL_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) struct SessionTiming {
    pub timing: Timing,
    pub handoff_timeout: Duration,
}

impl SessionTiming {
    /// The longest that a grant is valid. A handoff can begin just after any response.
    pub(super) fn term(self) -> Duration {
        self.timing.term().min(self.handoff_timeout)
    }

    /// How long a poll waits for an event.
    pub(super) fn wait(self) -> Duration {
        (self.term() / 8).min(MAX_POLL_WAIT)
    }
}

/// Counts responses. A poll gives the last one that its client has acted on.
pub(super) type PollCursor = u64;

#[derive(Serialize)]
pub(super) struct PollResponse {
    pub cursor: PollCursor,
    /// For every lease that the client still holds once it has acted on the events.
    pub valid_for_ms: u64,
    pub events: Vec<ClientEvent>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum ClientEvent {
    Granted {
        holding: Secret,
        key: Key,
        token: Token,
        checkpoint: Option<Checkpoint>,
        labels: Labels,
        /// The warm-up that was done for it.
        #[serde(skip_serializing_if = "Option::is_none")]
        warm_up: Option<Secret>,
    },
    /// All that the lease has now.
    Labels {
        holding: Secret,
        labels: Labels,
    },
    /// No later response extends the lease beyond this time.
    StopRequested {
        holding: Secret,
        within_ms: u64,
    },
    Lost {
        holding: Secret,
        reason: String,
    },
    Prepare {
        warm_up: Secret,
        key: Key,
        checkpoint: Option<Checkpoint>,
        labels: Labels,
    },
    /// No grant will name it.
    PrepareCancelled {
        warm_up: Secret,
    },
}

pub(super) struct Session {
    timeouts: SessionTiming,
    cursor: PollCursor,
    last_poll_at: Instant,
    expired: bool,
    /// When the time that the last response gave runs out, by our clock.
    given_until: Instant,
    /// When that was last found to be near or past.
    ran_short_at: Option<Instant>,
    /// The first response with an unacknowledged grant, and when it was sent.
    unacknowledged: Option<(PollCursor, Instant)>,
    ignores_grants: bool,
    grants: BTreeMap<Secret, GrantState>,
    pub warm_ups: ClientWarmUps,
}

struct GrantState {
    lease: Lease,
    warm_up: Option<Secret>,
    loss: Option<LossReason>,
    /// The handoff timeout had not begun by this time.
    running_at: Instant,
    granted: Delivery,
    /// The latest change of its labels.
    relabelled: Option<Delivery>,
    stop_requested: Delivery,
    lost: Delivery,
}

/// The first response that carried an event. Every response repeats it until one is acknowledged.
#[derive(Default)]
struct Delivery(Option<PollCursor>);

impl Delivery {
    fn is_due(&mut self, response: PollCursor, acknowledged: PollCursor) -> bool {
        *self.0.get_or_insert(response) > acknowledged
    }
}

impl Session {
    pub fn new(timeouts: SessionTiming, now: Instant) -> Self {
        Self {
            timeouts,
            cursor: 0,
            last_poll_at: now,
            expired: false,
            given_until: now + timeouts.term(),
            ran_short_at: None,
            unacknowledged: None,
            ignores_grants: false,
            grants: BTreeMap::new(),
            warm_ups: ClientWarmUps::default(),
        }
    }

    pub fn touch(&mut self, at: Instant) {
        self.last_poll_at = self.last_poll_at.max(at);
    }

    /// Whether it left a grant unacknowledged for a lease duration. Its polls are then refused, so
    /// it counts as silent, and keeps its leases only for the time that it was promised.
    pub fn ignores_grants(&self) -> bool {
        self.ignores_grants
    }

    pub fn open(&mut self, holding: Secret, lease: Lease, warm_up: Option<Secret>, now: Instant) {
        let (granted, stop_requested, lost) = Default::default();
        let grant = GrantState {
            lease,
            warm_up,
            loss: None,
            running_at: now,
            granted,
            relabelled: None,
            stop_requested,
            lost,
        };
        self.grants.insert(holding, grant);
    }

    pub fn close(&mut self, holding: &Secret) {
        self.grants.remove(holding);
    }

    pub fn was_granted(&self, holding: &Secret) -> bool {
        self.grants.get(holding).is_some_and(|grant| grant.granted.0.is_some())
    }

    pub fn relabel(&mut self, holding: &Secret) {
        if let Some(grant) = self.grants.get_mut(holding) {
            grant.relabelled = Some(Delivery::default());
        }
    }

    /// The entry stays until the loss is acknowledged, or a later response would seem to extend it.
    pub fn lose(&mut self, holding: &Secret, reason: LossReason) {
        self.grants.entry(holding.clone()).and_modify(|grant| grant.loss = Some(reason));
    }

    /// When the client's grants will all have run out, and it will have had its time to stop.
    pub fn expires_at(&self) -> Instant {
        self.last_poll_at + self.timeouts.term() + self.timeouts.timing.stop_margin
    }

    /// Once this is true it stays so, and nothing more is promised.
    pub fn expire_if_due(&mut self, now: Instant) -> bool {
        self.expired |= now >= self.expires_at();
        self.expired
    }

    /// Whether the client may lately have seen its leases' time pass. It then releases them
    /// unasked, though it would keep them if it could.
    pub fn may_have_run_out(&mut self, now: Instant) -> bool {
        self.note_time_left(now);
        self.ran_short_at.is_some_and(|at| now < at + self.timeouts.term())
    }

    /// The client counts from before we do, so its time passes a little earlier.
    fn note_time_left(&mut self, now: Instant) {
        if now + self.timeouts.wait() >= self.given_until {
            self.ran_short_at = Some(now);
        }
    }

    /// `now` must have been read before this call, and not before `received`.
    pub fn respond(
        &mut self,
        acknowledged: PollCursor,
        received: Instant,
        now: Instant,
    ) -> Result<PollResponse> {
        if self.expire_if_due(now) {
            return Err(detached());
        } else if acknowledged > self.cursor {
            let fault = "no answer had that cursor; give the last answer's, or 0 at first";
            return Err(Error::Invalid(fault.into()));
        }
        self.unacknowledged.take_if(|(response, _)| *response <= acknowledged);
        self.ignores_grants |=
            self.unacknowledged.is_some_and(|(_, at)| received >= at + self.timeouts.timing.lease);
        if self.ignores_grants {
            let fault = "this client is detached, because it did not acknowledge a grant; attach \
                         again, and give each poll the cursor of the last answer";
            return Err(Error::Conflict(fault.into()));
        }
        self.touch(received);
        self.cursor += 1;
        self.grants.retain(|_, grant| grant.lost.0.is_none_or(|sent| sent > acknowledged));

        let (cursor, mut events) = (self.cursor, Vec::new());
        let mut valid_until = received + self.timeouts.term();
        let mut room = MAX_GRANTS_PER_RESPONSE;
        for (id, grant) in &mut self.grants {
            let (lease, stopping) = (&grant.lease, grant.lease.is_stop_requested());
            if grant.granted.0.is_none() {
                if stopping || room == 0 {
                    continue;
                }
                room -= 1;
            }
            if let Some(reason) = grant.loss {
                grant.lost.is_due(cursor, acknowledged);
                events.push(ClientEvent::Lost { holding: id.clone(), reason: reason.to_string() });
                continue;
            }
            if grant.granted.is_due(cursor, acknowledged) {
                self.unacknowledged.get_or_insert((cursor, now));
                events.push(granted(id, lease, grant.warm_up.clone()));
            } else if let Some(used) = grant.warm_up.take() {
                self.warm_ups.forget(&used);
            }
            if grant.relabelled.as_mut().is_some_and(|it| it.is_due(cursor, acknowledged)) {
                events.push(ClientEvent::Labels {
                    holding: id.clone(),
                    labels: lease.current_labels(),
                });
            }
            if !stopping {
                grant.running_at = now;
            } else if grant.stop_requested.is_due(cursor, acknowledged) {
                let within_ms =
                    client_ms(received, grant.running_at + self.timeouts.handoff_timeout);
                events.push(ClientEvent::StopRequested { holding: id.clone(), within_ms });
            }
            valid_until = valid_until.min(*lease.deadline().deadlines().borrow());
        }
        self.warm_ups.add_events(cursor, acknowledged, &mut events);
        let valid_for_ms = client_ms(received, valid_until);
        self.note_time_left(now);
        self.given_until = received + Duration::from_millis(valid_for_ms);
        Ok(PollResponse { cursor, valid_for_ms, events })
    }
}

fn granted(holding: &Secret, lease: &Lease, warm_up: Option<Secret>) -> ClientEvent {
    ClientEvent::Granted {
        holding: holding.clone(),
        key: lease.key().clone(),
        token: lease.token(),
        checkpoint: lease.last_checkpoint(),
        labels: lease.current_labels(),
        warm_up,
    }
}

/// The client's clock may be slower than ours.
fn client_ms(from: Instant, to: Instant) -> u64 {
    let span = to.since(from);
    millis(span - drift(span))
}

pub(super) fn detached() -> Error {
    Error::Conflict("this client is not attached, and holds no lease; attach again".into())
}

#[cfg(test)]
mod tests;
