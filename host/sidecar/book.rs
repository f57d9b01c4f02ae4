//! What one client has been told, and for how long it may believe it.
//!
//! A client counts each time that it is given from the moment at which it *sent* its poll. That is
//! before the poll was received, so its deadlines fall before ours however late an answer comes.
//! No time given reaches past:
//!
//! - the deadline of the member that holds the lease;
//! - the end of the lease's handoff timeout, when it is freed whatever the client does;
//! - one term after the poll was received, when the client may be given up for lost.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::loopback::Secret;
use crate::member::Timing;
use crate::runtime::{Instant, drift, millis};
use crate::{Checkpoint, Error, Key, Labels, Lease, LossReason, Result, Token};

/// The rest follow in the next answer.
const MAX_GRANTS_IN_AN_ANSWER: usize = 500;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub timing: Timing,
    pub handoff_timeout: Duration,
}

impl Terms {
    /// The longest that a grant is good for. A handoff can begin just after any answer.
    pub(super) fn term(self) -> Duration {
        self.timing.term().min(self.handoff_timeout)
    }

    /// How long a poll waits for an event.
    pub(super) fn wait(self) -> Duration {
        (self.term() / 8).min(LONGEST_WAIT)
    }
}

/// Counts answers. A poll gives the last one that its client has acted on.
pub(super) type Cursor = u64;

#[derive(Serialize)]
pub(super) struct Answer {
    pub cursor: Cursor,
    /// For every lease that the client still holds once it has acted on the events.
    pub valid_for_ms: u64,
    pub events: Vec<Event>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum Event {
    Granted {
        holding: Secret,
        key: Key,
        token: Token,
        checkpoint: Option<Checkpoint>,
        labels: Labels,
    },
    /// No later answer extends the lease beyond this time.
    StopRequested {
        holding: Secret,
        within_ms: u64,
    },
    Lost {
        holding: Secret,
        reason: String,
    },
}

pub(super) struct Book {
    terms: Terms,
    cursor: Cursor,
    heard_at: Instant,
    given_up: bool,
    /// The first answer with a grant that is yet to be acknowledged, and when it was given.
    unacknowledged: Option<(Cursor, Instant)>,
    ignores_grants: bool,
    lines: BTreeMap<Secret, Line>,
}

struct Line {
    lease: Lease,
    loss: Option<LossReason>,
    /// The handoff timeout had not begun by this time.
    unasked_at: Instant,
    granted: Told,
    stop_requested: Told,
    lost: Told,
}

/// The first answer that carried an event. Every answer repeats it until one is acknowledged.
#[derive(Default)]
struct Told(Option<Cursor>);

impl Told {
    fn is_due(&mut self, answer: Cursor, acknowledged: Cursor) -> bool {
        *self.0.get_or_insert(answer) > acknowledged
    }
}

impl Book {
    pub fn new(terms: Terms, now: Instant) -> Self {
        Self {
            terms,
            cursor: 0,
            heard_at: now,
            given_up: false,
            unacknowledged: None,
            ignores_grants: false,
            lines: BTreeMap::new(),
        }
    }

    pub fn hear(&mut self, at: Instant) {
        self.heard_at = self.heard_at.max(at);
    }

    /// Whether it left a grant unacknowledged for a lease duration. Its polls are then refused, so
    /// it counts as silent, and keeps its leases only for the time that it was promised.
    pub fn ignores_grants(&self) -> bool {
        self.ignores_grants
    }

    pub fn open(&mut self, holding: Secret, lease: Lease, now: Instant) {
        let (granted, stop_requested, lost) = Default::default();
        let line = Line { lease, loss: None, unasked_at: now, granted, stop_requested, lost };
        self.lines.insert(holding, line);
    }

    pub fn close(&mut self, holding: &Secret) {
        self.lines.remove(holding);
    }

    pub fn was_granted(&self, holding: &Secret) -> bool {
        self.lines.get(holding).is_some_and(|line| line.granted.0.is_some())
    }

    /// The line stays until the client has heard, or a later answer would seem to extend it.
    pub fn lose(&mut self, holding: &Secret, reason: LossReason) {
        self.lines.entry(holding.clone()).and_modify(|line| line.loss = Some(reason));
    }

    /// When the client's grants will all have run out, and it will have had its time to stop.
    pub fn silent_at(&self) -> Instant {
        self.heard_at + self.terms.term() + self.terms.timing.stop_margin
    }

    /// Once this is true it stays so, and nothing more is promised.
    pub fn give_up_if_silent(&mut self, now: Instant) -> bool {
        self.given_up |= now >= self.silent_at();
        self.given_up
    }

    /// `now` must have been read before this call, and not before `received`.
    pub fn answer(
        &mut self,
        acknowledged: Cursor,
        received: Instant,
        now: Instant,
    ) -> Result<Answer> {
        if self.give_up_if_silent(now) {
            return Err(detached());
        } else if acknowledged > self.cursor {
            let fault = "no answer had that cursor; give the last answer's, or 0 at first";
            return Err(Error::Invalid(fault.into()));
        }
        self.unacknowledged.take_if(|(answer, _)| *answer <= acknowledged);
        self.ignores_grants |=
            self.unacknowledged.is_some_and(|(_, at)| received >= at + self.terms.timing.lease);
        if self.ignores_grants {
            let fault = "this client is detached, because it did not acknowledge a grant; attach \
                         again, and give each poll the cursor of the last answer";
            return Err(Error::Conflict(fault.into()));
        }
        self.hear(received);
        self.cursor += 1;
        self.lines.retain(|_, line| line.lost.0.is_none_or(|told| told > acknowledged));

        let (cursor, mut events) = (self.cursor, Vec::new());
        let mut valid_until = received + self.terms.term();
        let mut room = MAX_GRANTS_IN_AN_ANSWER;
        for (id, line) in &mut self.lines {
            let (lease, asked) = (&line.lease, line.lease.is_stop_requested());
            if line.granted.0.is_none() {
                if asked || room == 0 {
                    continue;
                }
                room -= 1;
            }
            if let Some(reason) = line.loss {
                line.lost.is_due(cursor, acknowledged);
                events.push(Event::Lost { holding: id.clone(), reason: reason.to_string() });
                continue;
            }
            if line.granted.is_due(cursor, acknowledged) {
                self.unacknowledged.get_or_insert((cursor, now));
                events.push(granted(id, lease));
            }
            if !asked {
                line.unasked_at = now;
            } else if line.stop_requested.is_due(cursor, acknowledged) {
                let within_ms = client_ms(received, line.unasked_at + self.terms.handoff_timeout);
                events.push(Event::StopRequested { holding: id.clone(), within_ms });
            }
            valid_until = valid_until.min(*lease.deadline().deadlines().borrow());
        }
        Ok(Answer { cursor, valid_for_ms: client_ms(received, valid_until), events })
    }
}

fn granted(holding: &Secret, lease: &Lease) -> Event {
    Event::Granted {
        holding: holding.clone(),
        key: lease.key().clone(),
        token: lease.token(),
        checkpoint: lease.last_checkpoint(),
        labels: lease.labels().clone(),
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
