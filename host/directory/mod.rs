//! Finding the holder of a key, from a process that holds nothing.
//!
//! ```no_run
//! # async fn example() -> leasehold::Result<()> {
//! let store = leasehold::Store::open("sqlite:fleet.db").await?;
//! let directory = leasehold::Directory::open(store).await?;
//! let holder = directory.wait_for_holder(&"room-7".parse()?).await;
//! println!("{} has it, under the token {}", holder.address, holder.token);
//! # Ok(()) }
//! ```

mod follower;
mod refresher;
mod table;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::follower::Follower;
use self::refresher::Refresher;
pub use self::table::Changes;
use self::table::RouteTable;
use crate::Result;
use crate::names::Key;
use crate::routing::check_shard_count;
pub use crate::routing::{Holder, Route, shard_of};
use crate::runtime::{Env, Executor, Task};
use crate::store::{Client, Store};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A wait reads its key again after a quarter of the time that it has lasted, but no sooner than this.
const SHORTEST_POLL: Duration = Duration::from_millis(10);

/// The holder of every key, kept in memory. It only reads the store, and keeps its last map while
/// the store is away. Clones share one map.
///
/// It can be a few beats out of date, so the holder has the last word. One that answers 421 has
/// done nothing: call [`wait_for_change`](Self::wait_for_change) with a short timeout, and send the
/// request again. The timeout is for a holder that is still loading, whose route does not change.
///
/// On DynamoDB it follows the leader's list of changes alone, so with no worker running it learns
/// only of the keys that it is asked to wait for or refresh.
#[derive(Clone)]
pub struct Directory(Arc<DirectoryState>);

struct DirectoryState {
    env: Env,
    table: Arc<RouteTable>,
    refresher: Arc<Refresher>,
    _tasks: [Task<()>; 2],
}

impl Directory {
    /// Reads every lease, and then follows the changes on the current tokio runtime.
    pub async fn open(store: Store) -> Result<Self> {
        Self::open_on(store, Env::on_current_runtime()).await
    }

    pub(crate) async fn open_on(store: Store, env: Env) -> Result<Self> {
        Self::over(Client::new(store.backend, &store.app, env, CALL_TIMEOUT)).await
    }

    pub(crate) async fn over(client: Client) -> Result<Self> {
        let (env, table) = (client.env.clone(), Arc::new(RouteTable::new(client.env.now())));
        let follower = Follower::load(client.clone(), Arc::clone(&table)).await?;
        let refresher = Arc::new(Refresher::new(client, Arc::clone(&table)));
        let _tasks = [
            env.spawn(Executor::Protocol, follower.run()),
            env.spawn(Executor::Protocol, Arc::clone(&refresher).run()),
        ];
        Ok(Self(Arc::new(DirectoryState { env, table, refresher, _tasks })))
    }

    /// The key's route, as last read. It makes no call to the store.
    pub fn lookup(&self, key: &str) -> Route {
        self.0.table.route(key)
    }

    /// Reads the key's route from the store now. Calls that overlap share their reads.
    pub async fn refresh(&self, key: &Key) -> Result<Route> {
        self.0.refresher.refresh(key).await?;
        Ok(self.lookup(key))
    }

    /// Waits until the key's route differs from `known`, and returns it.
    ///
    /// It reads the key's row at once, and then less and less often, so it learns of a move sooner
    /// than [`lookup`](Self::lookup) would.
    pub async fn wait_for_change(&self, key: &Key, known: &Route) -> Route {
        self.wait_for(key, |route| (route != *known).then_some(route)).await
    }

    /// Waits until the key has a holder, and reads as [`wait_for_change`](Self::wait_for_change) does.
    pub async fn wait_for_holder(&self, key: &Key) -> Holder {
        self.wait_for(key, |route| route.holder().cloned()).await
    }

    /// The route of every key, and then each change.
    pub fn changes(&self) -> Changes {
        self.0.table.subscribe(self.clone())
    }

    /// As [`shard_of`], but it refuses a count other than the application's stored one.
    ///
    /// Call it again once you have a holder, since the count can change while a key has none.
    pub fn shard_of(&self, text: &str, shards: u32) -> Result<Key> {
        Ok(shard_of(text, check_shard_count(self.0.table.shards(), shards)?))
    }

    /// How long ago the store last confirmed the map. It stays near a beat unless the store is away.
    pub fn age(&self) -> Duration {
        self.0.env.now().since(self.0.table.confirmed_at())
    }

    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) fn has_shard_count(&self) -> bool {
        self.0.table.shards().is_some()
    }

    pub(crate) async fn wait_for<T>(&self, key: &Key, wanted: impl Fn(Route) -> Option<T>) -> T {
        let DirectoryState { env, table, refresher, .. } = &*self.0;
        let (started, mut changed) = (env.now(), table.watch());
        let mut next_read = started;
        loop {
            if let Some(found) = wanted(self.lookup(key)) {
                return found;
            }
            let now = env.now();
            if now >= next_read {
                refresher.request(key);
                next_read = now + (now.since(started) / 4).max(SHORTEST_POLL);
            }
            env.before(next_read, changed.changed()).await;
        }
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Directory").field("age", &self.age()).finish_non_exhaustive()
    }
}
