//! Keeping room for a new connection, so that a client's poll never waits behind idle ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::runtime::lock;

const MAX_CONNECTIONS: u64 = 4096;
/// How long a connection has to send its request, once the room is needed.
const IDLE_GRACE: Duration = Duration::from_millis(100);

/// Each connection carries one request, and connections are accepted in order,
/// so a request that was sent later has the higher number, whichever is read first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestNumber(pub u64);

pub(super) struct Connections {
    pub limit: usize,
    slots: Arc<Semaphore>,
    /// Those that have sent no request yet, each with its age and the means to close it.
    idle: Mutex<BTreeMap<RequestNumber, (Instant, CancellationToken)>>,
}

impl Connections {
    /// They may take half of the files that this process can open.
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (files / 2).min(MAX_CONNECTIONS) as usize;
        Self { limit, slots: Arc::new(Semaphore::new(limit)), idle: Mutex::default() }
    }

    /// Waits for a free slot, and closes idle connections to get one.
    pub async fn make_room(&self) -> OwnedSemaphorePermit {
        loop {
            if self.slots.available_permits() == 0 {
                self.close_idle();
            }
            let slot = timeout(IDLE_GRACE / 4, Arc::clone(&self.slots).acquire_owned()).await;
            if let Ok(Ok(slot)) = slot {
                return slot;
            }
        }
    }

    /// Only the oldest, since one that is about to send a request may be a poll.
    fn close_idle(&self) {
        let mut idle = lock(&self.idle);
        if let Some(oldest) = idle.first_entry().filter(|it| it.get().0.elapsed() >= IDLE_GRACE) {
            oldest.remove().1.cancel();
        }
    }

    /// The token is cancelled if the connection is to be closed.
    pub fn opened(&self, number: RequestNumber) -> CancellationToken {
        let close = CancellationToken::new();
        lock(&self.idle).insert(number, (Instant::now(), close.clone()));
        close
    }

    /// It has sent its request, or has closed.
    pub fn no_longer_idle(&self, number: RequestNumber) {
        lock(&self.idle).remove(&number);
    }
}
