//! What only SQLite has: a file that others can lock, or fill with nonsense.

use futures_util::future::join_all;
use leasehold::Store;
use leasehold::unstable::StoreError;
use rusqlite::Connection;
use serde_json::json;
use tempfile::TempDir;

use super::rows::{Rows, row};

/// The store's rows, and a stranger's connection to its file.
async fn shared_file() -> (TempDir, Rows, Connection) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("rows.db");
    let rows = Rows::of(&Store::sqlite(&path).await.unwrap());
    (folder, rows, Connection::open(path).unwrap())
}

#[tokio::test]
async fn several_connections_can_create_one_file_at_once() {
    for _ in 0..10 {
        let folder = TempDir::new().unwrap();
        let creators = join_all((0..6).map(|_| async {
            let rows = Rows::of(&Store::sqlite(folder.path().join("rows.db")).await.unwrap());
            rows.count("key").await.unwrap();
            rows
        }));
        assert_eq!(creators.await[0].get("key").await, Some(row(json!({ "count": 6 }))));
    }
}

#[tokio::test]
async fn a_locked_file_fails_writes_serves_reads_and_recovers() {
    let (_folder, rows, stranger) = shared_file().await;
    rows.count("key").await.unwrap();

    stranger.execute_batch("BEGIN IMMEDIATE").unwrap();
    let outcome = rows.count("key").await;
    assert!(matches!(&outcome, Err(StoreError::Unavailable(why)) if why.contains("write lock")));
    assert_eq!(rows.get("key").await, Some(row(json!({ "count": 1 }))));

    stranger.execute_batch("ROLLBACK").unwrap();
    rows.count("key").await.unwrap();
    assert_eq!(rows.get("key").await, Some(row(json!({ "count": 2 }))));
}

#[tokio::test]
async fn rows_of_nonsense_hide_no_other_row() {
    let (_folder, rows, stranger) = shared_file().await;
    rows.count("a").await.unwrap();
    rows.count("z").await.unwrap();
    let nonsense = "INSERT INTO leasehold_rows VALUES
        ('shop#leases', 'not json', '{'),
        ('shop#leases', x'6d', '{}'),
        ('shop#leases', CAST(x'6dff' AS TEXT), '{}')";
    stranger.execute_batch(nonsense).unwrap();
    for limit in [1, 10] {
        assert_eq!(rows.keys(limit).await, ["a", "not json", "z"]);
    }
}
