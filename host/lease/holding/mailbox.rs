//! How a handler's updates reach the protocol: one at a time, in the order in which they were made.

use tokio::sync::{Semaphore, oneshot};

use super::LeaseUpdate;
use crate::Result;
use crate::runtime::Watched;

pub(crate) struct UpdateRequest<U = LeaseUpdate> {
    /// `None` asks only for the row to be read again.
    pub update: Option<U>,
    pub reply: oneshot::Sender<Result<()>>,
}

/// A channel with room for one. An `mpsc` channel would cost each lease 2 KB.
pub(crate) struct Mailbox<U = LeaseUpdate> {
    room: Semaphore,
    waiting: Watched<Option<UpdateRequest<U>>>,
}

impl<U> Mailbox<U> {
    pub fn new() -> Self {
        Self { room: Semaphore::new(1), waiting: Watched::default() }
    }

    pub(super) async fn send(&self, request: UpdateRequest<U>) {
        self.room.acquire().await.expect("it is never closed").forget();
        self.waiting.update(|waiting| *waiting = Some(request));
    }

    /// For one receiver. It is safe to cancel.
    pub async fn receive(&self) -> UpdateRequest<U> {
        loop {
            self.waiting.wait_until(Option::is_some).await;
            if let Some(request) = self.waiting.update(Option::take) {
                self.room.add_permits(1);
                return request;
            }
        }
    }
}
