//! The warm-ups that a client is asked for, from the request until the grant or the cancellation.

use std::collections::BTreeMap;

use tokio::sync::oneshot;

use super::{ClientEvent, Delivery, PollCursor};
use crate::WarmUp;
use crate::loopback::Secret;

#[derive(Default)]
pub(in crate::sidecar) struct ClientWarmUps(BTreeMap<Secret, WarmUpState>);

struct WarmUpState {
    warm_up: WarmUp,
    /// Takes the client's error, if it has one.
    done: Option<oneshot::Sender<Option<String>>>,
    requested: Delivery,
    /// Set once what the client has built is of no more use.
    cancelled: Option<Delivery>,
}

impl ClientWarmUps {
    pub fn request(&mut self, id: Secret, warm_up: WarmUp) -> oneshot::Receiver<Option<String>> {
        let (done, outcome) = oneshot::channel();
        let requested = Delivery::default();
        self.0.insert(id, WarmUpState { warm_up, done: Some(done), requested, cancelled: None });
        outcome
    }

    /// It can be repeated, and can come after a cancellation.
    pub fn finish(&mut self, id: &Secret, error: Option<String>) {
        if let Some(done) = self.0.get_mut(id).and_then(|state| state.done.take()) {
            let _ = done.send(error);
        }
    }

    pub fn cancel(&mut self, id: &Secret) {
        match self.0.get_mut(id) {
            Some(state) if state.requested.0.is_some() => {
                state.cancelled = Some(Delivery::default())
            }
            _ => self.forget(id),
        }
    }

    pub(super) fn forget(&mut self, id: &Secret) {
        self.0.remove(id);
    }

    pub(super) fn add_events(
        &mut self,
        response: PollCursor,
        acknowledged: PollCursor,
        events: &mut Vec<ClientEvent>,
    ) {
        self.0.retain(|id, WarmUpState { warm_up, requested, cancelled, .. }| {
            let Some(cancelled) = cancelled else {
                events.extend(requested.is_due(response, acknowledged).then(|| {
                    ClientEvent::Prepare {
                        warm_up: id.clone(),
                        key: warm_up.key().clone(),
                        checkpoint: warm_up.last_checkpoint(),
                        labels: warm_up.labels().clone(),
                    }
                }));
                return true;
            };
            let is_due = cancelled.is_due(response, acknowledged);
            events.extend(is_due.then(|| ClientEvent::PrepareCancelled { warm_up: id.clone() }));
            is_due
        });
    }
}
