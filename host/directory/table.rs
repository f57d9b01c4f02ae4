//! The routes in memory, and the subscriptions to their changes.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use serde::Deserialize;
use tokio::sync::watch;

use super::Directory;
use crate::names::Key;
use crate::routing::Route;
use crate::runtime::{Instant, lock};
use crate::store::{Client, Kind, Row, SETTINGS, StoreResult};

/// The keys that one subscriber has yet to be told of.
type UnreportedKeys = Mutex<BTreeSet<Key>>;

pub(super) struct RouteTable {
    contents: RwLock<Contents>,
    subscribers: Mutex<Vec<Weak<UnreportedKeys>>>,
    changed: watch::Sender<()>,
}

struct Contents {
    /// No route here is [`Route::Unknown`].
    routes: HashMap<Key, Entry>,
    shards: Option<NonZeroU32>,
    shards_read_at: Instant,
    confirmed_at: Instant,
}

struct Entry {
    route: Route,
    /// When the read was sent. A slow listing must not replace what a later read has shown.
    read_at: Instant,
}

/// A lease whose row cannot be read exists, and no worker takes it.
pub(super) fn route_in(row: Option<&Row>) -> Route {
    row.map_or(Route::Unknown, |row| row.decode().map_or(Route::Unheld, |row| Route::of(&row)))
}

/// The count of shards in the fleet's settings.
pub(super) fn shards_in(settings: Option<&Row>) -> Option<NonZeroU32> {
    #[derive(Deserialize)]
    struct ShardSettings {
        shards: Option<NonZeroU32>,
    }
    settings?.decode::<ShardSettings>().ok()?.shards
}

impl RouteTable {
    pub fn new(now: Instant) -> Self {
        let contents = Contents {
            routes: HashMap::new(),
            shards: None,
            shards_read_at: now,
            confirmed_at: now,
        };
        let (subscribers, changed) = Default::default();
        Self { contents: RwLock::new(contents), subscribers, changed }
    }

    fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn route(&self, key: &str) -> Route {
        self.read().routes.get(key).map_or(Route::Unknown, |entry| entry.route.clone())
    }

    pub fn len(&self) -> usize {
        self.read().routes.len()
    }

    pub fn shards(&self) -> Option<NonZeroU32> {
        self.read().shards
    }

    pub fn set_shards(&self, shards: Option<NonZeroU32>, read_at: Instant) {
        let mut contents = self.write();
        if read_at >= contents.shards_read_at {
            (contents.shards, contents.shards_read_at) = (shards, read_at);
        }
    }

    pub fn confirmed_at(&self) -> Instant {
        self.read().confirmed_at
    }

    pub fn confirm(&self, at: Instant) {
        self.write().confirmed_at = at;
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The keys must be distinct.
    pub async fn read_keys(&self, client: &Client, keys: &[Key]) -> StoreResult<()> {
        let sent = client.env.now();
        let rows = client.get_many(Kind::Leases, keys).await?;
        let routes = keys.iter().map(|key| (key.clone(), route_in(rows.get(key.as_str()))));
        self.update(client, routes.collect(), sent).await
    }

    /// The count of shards changes only while no worker runs. So a caller that has the old count is
    /// refused in time, if the count is read again before a new holder is shown.
    pub async fn update(
        &self,
        client: &Client,
        routes: Vec<(Key, Route)>,
        read_at: Instant,
    ) -> StoreResult<()> {
        let is_new_holder =
            |(key, route): &(Key, Route)| route.holder().is_some() && *route != self.route(key);
        if self.shards().is_some() && routes.iter().any(is_new_holder) {
            let sent = client.env.now();
            let settings = client.get(Kind::Control, SETTINGS).await?;
            self.set_shards(shards_in(settings.as_ref()).or(self.shards()), sent);
        }
        self.store(routes, read_at);
        Ok(())
    }

    fn store(&self, routes: Vec<(Key, Route)>, read_at: Instant) {
        let mut changed = Vec::new();
        let mut contents = self.write();
        for (key, route) in routes {
            let known = contents.routes.get(&key);
            if known.is_some_and(|known| known.read_at > read_at) {
                continue;
            }
            if known.map_or(&Route::Unknown, |known| &known.route) != &route {
                changed.push(key.clone());
            }
            match route {
                Route::Unknown => contents.routes.remove(&key),
                route => contents.routes.insert(key, Entry { route, read_at }),
            };
        }
        drop(contents);
        self.announce(&changed);
    }

    /// Forgets the keys that a listing which began then did not show.
    pub fn forget_older_than(&self, listed_at: Instant) {
        let contents = self.read();
        let stale = contents.routes.iter().filter(|(_, entry)| entry.read_at < listed_at);
        let gone = stale.map(|(key, _)| (key.clone(), Route::Unknown)).collect();
        drop(contents);
        self.store(gone, listed_at);
    }

    fn announce(&self, keys: &[Key]) {
        if keys.is_empty() {
            return;
        }
        for unreported in lock(&self.subscribers).iter().filter_map(Weak::upgrade) {
            lock(&unreported).extend(keys.iter().cloned());
        }
        self.changed.send_replace(());
    }

    pub fn subscribe(&self, directory: Directory) -> Changes {
        let (unreported, changed) = (Arc::default(), self.watch());
        let mut subscribers = lock(&self.subscribers);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&unreported));
        drop(subscribers);
        // After subscribing, so that no change falls between the two.
        let keys = Vec::from_iter(self.read().routes.keys().cloned());
        lock(&unreported).extend(keys);
        Changes { directory, unreported, changed }
    }
}

/// The routes of a [`Directory`], and then their changes. A slow reader skips a key's earlier routes,
/// and never its latest.
pub struct Changes {
    directory: Directory,
    unreported: Arc<UnreportedKeys>,
    changed: watch::Receiver<()>,
}

impl Changes {
    /// Waits for a key whose route is new to this reader. A removed key is [`Route::Unknown`]. It
    /// is cancel-safe.
    pub async fn next(&mut self) -> (Key, Route) {
        loop {
            if let Some(change) = self.try_next() {
                return change;
            }
            // The directory that this holds keeps the sender alive.
            let _ = self.changed.changed().await;
        }
    }

    /// The same without waiting. `None` means that the reader has the whole map.
    pub fn try_next(&mut self) -> Option<(Key, Route)> {
        let key = lock(&self.unreported).pop_first()?;
        let route = self.directory.lookup(&key);
        Some((key, route))
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Changes").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_listing_neither_replaces_nor_forgets_what_a_later_read_showed() {
        let at = |seconds| Instant(Duration::from_secs(seconds));
        let [newer, removed] = ["newer", "removed"].map(|key| Key::new(key).unwrap());
        let table = RouteTable::new(at(0));
        table.store(vec![(removed, Route::Unheld)], at(1));
        table.store(vec![(newer.clone(), Route::Paused)], at(3));
        table.store(vec![(newer, Route::Unheld)], at(2));
        table.forget_older_than(at(2));
        assert_eq!([table.route("newer"), table.route("removed")], [Route::Paused, Route::Unknown]);
    }
}
