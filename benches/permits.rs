//! How soon a released id reaches its waiter: `cargo bench --bench permits`.
//!
//! Each claimant has the connections, threads and member that a process of its own would have.

#[path = "../tests/support/emulator.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod emulator;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use leasehold::Store;
use leasehold::permit::{AcquireError, Permit, Pool};
use tokio::sync::mpsc;
use tokio::time::sleep;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TARGET: Duration = Duration::from_secs(1);
const RELEASES: usize = 40;
/// Sizes, each with a number of waiters.
const CROWDS: [(u32, u32); 2] = [(1, 1), (32, 18)];

struct Grant {
    at: Instant,
    pool: Pool,
    permit: std::result::Result<Permit, AcquireError>,
}

/// From each drop of a permit until a waiter's call returns with its id, shortest first.
async fn measure(store: &Store, size: u32, waiters: u32) -> Result<Vec<Duration>> {
    let (granted, mut grants) = mpsc::unbounded_channel();
    let ask = |pool: Pool| {
        let granted = granted.clone();
        tokio::spawn(async move {
            let permit = pool.acquire().await;
            granted.send(Grant { at: Instant::now(), pool, permit }).ok();
        })
    };
    let mut next_grant = async || -> Result<_> {
        let Grant { at, pool, permit } = grants.recv().await.ok_or("no claimant is left")?;
        Ok((at, pool, permit?))
    };

    let (mut calls, mut holders) = (Vec::new(), Vec::new());
    for n in 0..size + waiters {
        calls.push(ask(Pool::builder(store.clone(), format!("of-{size}"), size).open().await?));
        if n < size {
            holders.push(next_grant().await?);
        }
    }
    let (mut rng, mut delays) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..RELEASES {
        // So that releases fall at every point between a waiter's reads.
        sleep(Duration::from_millis(rng.u64(500..1_000))).await;
        let (_, pool, permit) = holders.swap_remove(rng.usize(..holders.len()));
        let (id, released) = (permit.id(), Instant::now());
        drop(permit);
        let (at, waiter, permit) = next_grant().await?;
        assert_eq!(permit.id(), id, "the waiter got an id that was not free");
        delays.push(at - released);
        holders.push((at, waiter, permit));
        calls.push(ask(pool));
    }
    calls.iter().for_each(|call| call.abort());
    delays.sort();
    Ok(delays)
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let (folder, endpoint) = (tempfile::tempdir()?, emulator::emulator());
    let stores = [
        ("SQLite", Store::sqlite(folder.path().join("permits.db")).await?),
        ("DynamoDB emulator", Store::dynamodb(emulator::table_at(&endpoint.url)).await?),
    ];
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("{RELEASES} releases a row; default timing; {build} build; target {TARGET:?}.\n");
    println!("| Store | Size | Waiters | Median | Longest |\n|---|---|---|---|---|");
    let mut missed = false;
    for (title, store) in &stores {
        for (size, waiters) in CROWDS {
            let delays = measure(store, size, waiters).await?;
            let (median, longest) = (delays[RELEASES / 2], delays[RELEASES - 1]);
            let verdict = if longest > TARGET { ", missed" } else { "" };
            missed |= longest > TARGET;
            let [median, longest] = [median, longest].map(|delay| delay.as_secs_f64());
            println!("| {title} | {size} | {waiters} | {median:.2} s | {longest:.2} s{verdict} |");
        }
    }
    Ok(ExitCode::from(u8::from(missed)))
}
