//! Telling directories which routes have changed. It runs beside the rounds, and only in a fleet
//! whose holders give addresses.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use tokio::sync::mpsc;

use crate::fleet::view::FleetView;
use crate::member::Timing;
use crate::names::Key;
use crate::routing::RouteLog;
use crate::runtime::{Executor, Task};
use crate::store::{Client, StoreResult};

/// For more keys than this, reading all leases is about as quick as reading those.
const MAX_PAGE_KEYS: usize = 10_000;

pub(super) struct RoutePublisher {
    client: Client,
    timing: Timing,
    writer: Option<Writer>,
}

/// It begins with a restart of the log, since the last leader may have left changes unlisted.
struct Writer {
    shards: Option<NonZeroU32>,
    changes: mpsc::UnboundedSender<BTreeSet<Key>>,
    _task: Task<()>,
}

impl RoutePublisher {
    pub fn new(client: Client, timing: Timing) -> Self {
        Self { client, timing, writer: None }
    }

    pub fn tick(&mut self, view: &mut FleetView) {
        if !view.has_addresses() {
            return;
        }
        let (rerouted, shards) = (view.take_rerouted(), view.settings.shards);
        match &self.writer {
            // Directories read the count of shards only at a restart.
            Some(writer) if writer.shards == shards => {
                if !rerouted.is_empty() {
                    let _ = writer.changes.send(rerouted);
                }
            }
            _ => {
                let (changes, inbox) = mpsc::unbounded_channel();
                let writing = write_log(self.client.clone(), self.timing, inbox);
                let _task = self.client.env.spawn(Executor::Protocol, writing);
                self.writer = Some(Writer { shards, changes, _task });
            }
        }
    }
}

async fn write_log(
    client: Client,
    timing: Timing,
    mut changes: mpsc::UnboundedReceiver<BTreeSet<Key>>,
) {
    loop {
        let mut log =
            Some(until_stored(&client, timing, || RouteLog::restart(&client, timing)).await);
        while let Some(last) = &log {
            let Some(mut keys) = changes.recv().await else { return };
            keys.extend(std::iter::from_fn(|| changes.try_recv().ok()).flatten());
            if keys.len() > MAX_PAGE_KEYS {
                break;
            }
            log = until_stored(&client, timing, || last.append(&client, &keys)).await;
            // So that the row still lists every page of the last beat.
            client.env.sleep(timing.fast_poll()).await;
        }
    }
}

async fn until_stored<T, F>(client: &Client, timing: Timing, write: impl Fn() -> F) -> T
where
    F: Future<Output = StoreResult<T>>,
{
    loop {
        match write().await {
            Ok(stored) => return stored,
            Err(error) => tracing::debug!(%error, "could not publish the routes"),
        }
        client.env.sleep(client.env.jitter(timing.retry())).await;
    }
}
