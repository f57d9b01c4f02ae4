//! What only SQLite has: a file that others can lock, or fill with nonsense.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::Store;
use leasehold::store::StoreError;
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

#[tokio::test]
async fn an_error_has_sqlites_own_as_its_source() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("notes.txt");
    std::fs::write(&path, "not a database ".repeat(100)).unwrap();
    let error = Store::sqlite(path).await.unwrap_err();
    let source = error.source().unwrap().downcast_ref::<rusqlite::Error>().unwrap();
    assert_eq!(source.sqlite_error_code(), Some(rusqlite::ErrorCode::NotADatabase));
}

#[test]
fn the_bundled_sqlite_does_not_have_the_wal_reset_fault() {
    assert!(rusqlite::version_number() >= 3_051_003, "it is {}", rusqlite::version());
}

/// A store with one row, and the path of its file.
async fn lone_store() -> (TempDir, Rows, String) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("rows.db").to_str().unwrap().to_owned();
    let rows = Rows::of(&Store::sqlite(&path).await.unwrap());
    rows.count("key").await.unwrap();
    (folder, rows, path)
}

#[tokio::test]
async fn a_store_follows_its_path_and_keeps_what_it_can_when_files_are_deleted() {
    let cases: [(&[&str], u32); 5] = [
        (&[""], 1),
        (&["", "-wal", "-shm"], 1),
        (&["-wal"], 2),
        (&["-shm"], 2),
        (&["-wal", "-shm"], 2),
    ];
    for (suffixes, count) in cases {
        let (_folder, rows, path) = lone_store().await;
        let other = rows.reconnected().await;
        suffixes.iter().for_each(|it| std::fs::remove_file(format!("{path}{it}")).unwrap());

        other.count("key").await.unwrap();

        assert_eq!(rows.get("key").await, Some(row(json!({ "count": count }))), "{suffixes:?}");
        assert!(["", "-wal", "-shm"].iter().all(|it| Path::new(&format!("{path}{it}")).exists()));
    }
}

#[tokio::test]
async fn a_file_that_replaces_the_store_is_not_mixed_with_the_old_wal() {
    let (_folder, rows, path) = lone_store().await;
    let (backup, old) = (format!("{path}.backup"), format!("{path}.old"));
    Connection::open(&path).unwrap().execute("VACUUM INTO ?", [&backup]).unwrap();
    rows.count("later").await.unwrap();

    std::fs::rename(&path, &old).unwrap();
    std::fs::rename(&backup, &path).unwrap();

    assert_eq!(rows.keys(10).await, ["key"]);
    assert_eq!(Rows::of(&Store::sqlite(old).await.unwrap()).keys(10).await, ["key", "later"]);
}

#[tokio::test]
async fn a_write_that_lands_in_a_deleted_file_is_not_acknowledged() {
    let (_folder, rows, path) = lone_store().await;
    let stranger = Connection::open(&path).unwrap();
    stranger.execute_batch("BEGIN IMMEDIATE").unwrap();
    let deletion = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        std::fs::remove_file(&path).unwrap();
        stranger.execute_batch("ROLLBACK").unwrap();
    };

    let (written, ()) = tokio::join!(rows.count("key"), deletion);

    // On a slow machine the write may begin only after the deletion, and go to the new file.
    assert_eq!(written.is_ok(), rows.get("key").await.is_some());
}

#[tokio::test]
async fn a_dropped_table_is_made_again() {
    let (_folder, rows, stranger) = shared_file().await;
    stranger.execute_batch("DROP TABLE leasehold_rows").unwrap();

    assert!(rows.count("key").await.is_err());

    rows.count("key").await.unwrap();
}
