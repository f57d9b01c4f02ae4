//! The formula for permits in `docs/benchmarks.md`, against what a proxy counts.

use std::time::{Duration, Instant};

use leasehold::Store;
use leasehold::permit::Pool;
use tokio::time::sleep;

use crate::support::emulator::{Endpoint, emulator, table_at};
use crate::support::proxy::{Proxy, Units};

const PATIENCE: Duration = Duration::from_secs(120);
/// A waiter's pauses do not include its calls, so it reads a little less than the formula says.
const TOLERANCE: f64 = 0.15;
const LEASE: Duration = Duration::from_secs(4);

async fn metered(emulator: &Endpoint, size: u32, lease: Duration) -> (Pool, Proxy) {
    let proxy = Proxy::counting(emulator);
    let store = Store::dynamodb(table_at(proxy.url())).await.unwrap();
    // Claimants look at those of the same application on their machine, even in other tests' stores.
    let store = store.app(&format!("cost-{}", emulator.port())).unwrap();
    (Pool::builder(store, "pool", size).lease_duration(lease).open().await.unwrap(), proxy)
}

#[tokio::test]
async fn a_grant_is_billed_by_the_formula() {
    for (size, others) in [(1, 0), (8, 3)] {
        let (emulator, lease, mut held) = (emulator(), Duration::from_secs(3600), Vec::new());
        for _ in 0..others {
            let (pool, proxy) = metered(&emulator, size, lease).await;
            held.push((pool.acquire().await.unwrap(), proxy));
        }
        let (pool, proxy) = metered(&emulator, size, lease).await;
        pool.acquire().await.unwrap().release().await;

        let began = Instant::now();
        let rates =
            proxy.rates_during(async { pool.acquire().await.unwrap().release().await }).await;
        let units =
            [rates.read, rates.write].map(|it| (it * began.elapsed().as_secs_f64()).round());
        let neighbours = if others > 0 && cfg!(target_os = "linux") { 2 } else { 0 };
        assert_eq!(units, [f64::from(3 + size + others + neighbours), 9.0]);
    }
}

#[tokio::test]
async fn a_holder_and_its_waiters_are_billed_by_the_formula() {
    let (emulator, mut claimants) = (emulator(), Vec::new());
    for ahead in 0..7 {
        let (pool, proxy) = metered(&emulator, 1, LEASE).await;
        let caller = pool.clone();
        claimants.push((proxy, tokio::spawn(async move { caller.acquire().await })));
        while pool
            .info()
            .await
            .unwrap()
            .is_none_or(|it| it.holders.is_empty() || it.waiters.len() < ahead)
        {
            sleep(Duration::from_millis(10)).await;
        }
    }
    // A holder's reads come further apart than one count, so the formula has their mean beside this.
    let holder = Units { write: 10.0, read: 0.0 };
    let first = Units { write: 10.0, read: 90.0 };
    let behind_five = Units { write: 3.4, read: 7.0 + 40.0 / (1.0 + 5.0 / 8.0) };
    tokio::join!(
        assert_billed(&claimants[0].0, holder),
        assert_billed(&claimants[1].0, first),
        assert_billed(&claimants[6].0, behind_five),
    );
}

/// `wanted` is for one lease duration. A busy machine can spoil any count, so there are several.
async fn assert_billed(proxy: &Proxy, wanted: Units) {
    let give_up = Instant::now() + PATIENCE;
    let close = |rate: f64, wanted: f64| {
        // A count is whole, and a rare call may fall in it or not.
        (rate * LEASE.as_secs_f64() - wanted).abs() <= (wanted * TOLERANCE).max(1.1)
    };
    loop {
        let counted = proxy.rates_during(sleep(LEASE)).await;
        println!("counted {counted:.1?} a second, for {wanted:.1?} in {LEASE:?}");
        if close(counted.read, wanted.read) && close(counted.write, wanted.write) {
            return;
        }
        assert!(Instant::now() < give_up, "the formula says {wanted:.1?}");
    }
}
