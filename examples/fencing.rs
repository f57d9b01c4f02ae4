//! Fencing your own SQL database with the token: `cargo run --example fencing`.
//!
//! A holder reads a balance, and its write is held up until the lease has moved. No lease can call
//! that write back. The database refuses it, because it has seen a higher token since.

use std::error::Error;
use std::time::Duration;

use leasehold::{Coordinator, Lease, Store};
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::mpsc;

const SCHEMA: &str = "
    CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INTEGER, fence INTEGER);
    INSERT INTO accounts VALUES ('ada', 100, 0);";

/// A token needs 64 bits, and always fits a signed column.
fn fence(lease: &Lease) -> i64 {
    lease.token().get().cast_signed()
}

/// A holder's first step: it shuts out all earlier holders, and only then trusts what it reads.
fn claim(db: &Connection, lease: &Lease) -> rusqlite::Result<Option<i64>> {
    let sql = "UPDATE accounts SET fence = ?2 WHERE name = ?1 AND fence <= ?2 RETURNING balance";
    db.query_row(sql, (lease.key().as_str(), fence(lease)), |row| row.get(0)).optional()
}

/// The check and the write are one statement, so no pause can come between them.
fn set_balance(db: &Connection, lease: &Lease, balance: i64) -> rusqlite::Result<bool> {
    let sql = "UPDATE accounts SET balance = ?3 WHERE name = ?1 AND fence = ?2";
    let accepted = db.execute(sql, (lease.key().as_str(), fence(lease), balance))? == 1;
    let verdict = if accepted { "accepted" } else { "refused" };
    println!("token {} writes a balance of {balance}: {verdict}", lease.token());
    Ok(accepted)
}

/// Starts a worker, and waits until it holds the account. Its lease is passed out of the handler,
/// so that `main` can tell the story in order.
async fn next_holder(store: &Store) -> Result<(Coordinator, Lease), Box<dyn Error>> {
    let (taken, mut leases) = mpsc::unbounded_channel();
    let builder = Coordinator::builder(store.clone()).lease_duration(Duration::from_secs(2));
    let worker = builder.start(move |lease| {
        let _ = taken.send(lease.clone());
        async move {
            lease.stop_requested().await;
            Ok(())
        }
    });
    let worker = worker.await?;
    worker.admin().add_keys(["ada"]).await?;
    Ok((worker, leases.recv().await.ok_or("the worker has stopped")?))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (store, db) = (Store::memory(), Connection::open_in_memory()?);
    db.execute_batch(SCHEMA)?;

    let (first, old) = next_holder(&store).await?;
    let stale_balance = claim(&db, &old)?.ok_or("the first holder was shut out")?;
    println!("token {} reads a balance of {stale_balance}, and stalls", old.token());
    first.shutdown().await;

    let (second, new) = next_holder(&store).await?;
    let balance = claim(&db, &new)?.ok_or("the second holder was shut out")?;
    assert!(set_balance(&db, &new, balance + 50)?, "the holder's write was refused");

    assert!(!set_balance(&db, &old, stale_balance - 10)?, "the stale write was accepted");
    second.shutdown().await;
    Ok(())
}
