//! Reading the keys that callers wait for, in batches, and at a rate that no caller can raise.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, SetOnce};

use super::table::RouteTable;
use crate::names::Key;
use crate::routing::Route;
use crate::runtime::lock;
use crate::store::{Client, Limits, StoreError, StoreResult};

const MAX_BATCH: usize = 100;
/// For each of the two queues.
const MAX_QUEUED: usize = 10_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// On a store that bills reads.
const MAX_READS_A_SECOND: u32 = 400;

type Outcome = Arc<SetOnce<StoreResult<()>>>;

pub(super) struct Refresher {
    client: Client,
    table: Arc<RouteTable>,
    /// Known keys go first, so that requests for keys that do not exist delay no handoff.
    queues: Mutex<[Queue; 2]>,
    requested: Notify,
}

/// Distinct keys, in the order of their first requests.
#[derive(Default)]
struct Queue {
    order: VecDeque<Key>,
    outcomes: HashMap<Key, Outcome>,
}

impl Queue {
    /// `None` if it is full.
    fn push(&mut self, key: &Key) -> Option<Outcome> {
        if !self.outcomes.contains_key(key) && self.order.len() < MAX_QUEUED {
            self.order.push_back(key.clone());
            self.outcomes.insert(key.clone(), Outcome::default());
        }
        self.outcomes.get(key).cloned()
    }

    fn pop(&mut self) -> Option<(Key, Outcome)> {
        self.outcomes.remove_entry(&self.order.pop_front()?)
    }
}

impl Refresher {
    pub fn new(client: Client, table: Arc<RouteTable>) -> Self {
        Self { client, table, queues: Mutex::default(), requested: Notify::new() }
    }

    /// Has the key read soon, by a read that begins after this call. `None` if too many wait.
    pub fn request(&self, key: &Key) -> Option<Outcome> {
        let is_unknown = self.table.route(key) == Route::Unknown;
        let outcome = lock(&self.queues)[usize::from(is_unknown)].push(key);
        self.requested.notify_one();
        outcome
    }

    pub async fn refresh(&self, key: &Key) -> StoreResult<()> {
        let full = || StoreError::unavailable("too many keys are waiting to be read");
        self.request(key).ok_or_else(full)?.wait().await.clone()
    }

    pub async fn run(self: Arc<Self>) {
        let env = &self.client.env;
        loop {
            let (mut keys, outcomes) = self.next_batch();
            if keys.is_empty() {
                self.requested.notified().await;
                continue;
            }
            // A key may be in both queues.
            keys.sort_unstable();
            keys.dedup();
            let next_read = env.now() + pause_after(keys.len(), self.client.limits());
            let read = self.table.read_keys(&self.client, &keys).await;
            for outcome in outcomes {
                let _ = outcome.set(read.clone());
            }
            env.sleep_until(next_read).await;
        }
    }

    fn next_batch(&self) -> (Vec<Key>, Vec<Outcome>) {
        let [known, unknown] = &mut *lock(&self.queues);
        let first = Vec::from_iter(std::iter::from_fn(|| known.pop()).take(MAX_BATCH));
        // Few, since the pause after a batch grows with its size.
        let rest = std::iter::from_fn(|| unknown.pop()).take(MAX_BATCH / 10);
        first.into_iter().chain(rest).unzip()
    }
}

/// A provisioned table keeps three quarters of its capacity for the workers.
fn pause_after(keys: usize, limits: Limits) -> Duration {
    let share = limits.read_capacity.map_or(MAX_READS_A_SECOND, |units| units.get() / 4);
    let per_key = Duration::from_secs(1) / share.clamp(1, MAX_READS_A_SECOND);
    if limits.bills_reads { SHORTEST_PAUSE.max(per_key * keys as u32) } else { SHORTEST_PAUSE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn billed_reads_keep_to_a_rate_and_to_a_quarter_of_a_tables_capacity() {
        let billed = Limits { bills_reads: true, ..Limits::default() };
        let provisioned = Limits { read_capacity: 40.try_into().ok(), ..billed };
        let pauses = [Limits::default(), billed, provisioned].map(|it| pause_after(100, it));
        assert_eq!(pauses.map(|it| it.as_millis()), [5, 250, 10_000]);
    }
}
