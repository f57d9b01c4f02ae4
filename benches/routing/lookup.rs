//! A lookup in a directory of many keys.

use std::hint::black_box;
use std::time::Instant;

use leasehold::{Directory, Store};

use crate::room;
use crate::verdict::Bound::AtMost;
use crate::verdict::Verdict;
use crate::worker::idle_fleet;

const KEYS: usize = 100_000;
const LOOKUPS: usize = 5_000_000;

/// The mean, over keys in random order.
pub async fn measure() -> Verdict {
    let store = Store::memory();
    let addresses =
        Vec::from_iter((0..4).map(|it| format!("rooms-{it}.rooms.svc.cluster.local:8080")));
    let workers = idle_fleet(store.clone(), &addresses, KEYS).await;
    let directory = Directory::open(store).await.unwrap();
    let mut keys = Vec::from_iter((0..KEYS).map(room));
    fastrand::shuffle(&mut keys);

    let started = Instant::now();
    let lookups = keys.iter().cycle().take(LOOKUPS);
    let found = lookups.filter(|key| black_box(directory.lookup(key)).holder().is_some()).count();
    let each_ns = started.elapsed().as_secs_f64() * 1e9 / LOOKUPS as f64;

    assert_eq!(found, LOOKUPS);
    futures_util::future::join_all(workers.iter().map(|worker| worker.shutdown())).await;
    Verdict {
        title: "A lookup among 100,000 keys".into(),
        bound: AtMost(1_000.0, " ns"),
        result: Some(each_ns),
    }
}
