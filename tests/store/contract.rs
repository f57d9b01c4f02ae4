//! What the protocol relies on, checked in the same words on every store.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use leasehold::unstable::{Change, Condition, Kind, StoreError, Written};
use leasehold::{DynamoDbTable, Key, Store};
use serde_json::json;

use super::rows::{Rows, row};
use crate::support::emulator::{emulator, sdk_config, table_at};
use crate::support::site::Site;

macro_rules! on_every_store {
    ($($claim:ident,)*) => {$(
        mod $claim {
            use super::*;

            #[tokio::test]
            async fn in_memory() {
                $claim(Rows::of(&Store::memory())).await;
            }

            #[tokio::test]
            async fn on_sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let store = Store::sqlite(folder.path().join("rows.db")).await.unwrap();
                $claim(Rows::of(&store)).await;
            }

            #[tokio::test]
            async fn on_dynamodb() {
                let emulator = emulator();
                $claim(Rows::of(&Store::dynamodb(table_at(&emulator.url)).await.unwrap())).await;
            }

            #[tokio::test]
            #[ignore = "needs a moto server, whose address is in LEASEHOLD_TEST_MOTO"]
            async fn on_moto() {
                $claim(Rows::of(&new_table_on_moto().await)).await;
            }
        }
    )*};
}

on_every_store! {
    values_of_every_type_come_back_as_written,
    a_condition_decides_writes_and_deletes_alike,
    a_change_sets_removes_and_counts_and_keeps_what_it_does_not_name,
    a_change_that_only_removes_still_creates_the_row,
    counting_on_text_fails_and_changes_nothing,
    a_listing_shows_each_row_once_whatever_the_page_size,
    a_listing_passes_each_waypoint_in_order,
    a_listing_goes_on_after_the_row_at_its_cursor_is_deleted,
    large_rows_are_all_listed_and_all_fetched,
    a_batch_returns_exactly_the_rows_that_exist,
    one_of_several_racing_writers_wins_and_the_rest_see_its_row,
    racing_increments_each_get_a_number_of_their_own,
    odd_keys_stay_apart,
    applications_and_kinds_see_nothing_of_each_other,
}

async fn new_table_on_moto() -> Store {
    let url = crate::support::emulator::moto();
    let table = DynamoDbTable::new(uuid::Uuid::new_v4().to_string());
    Store::dynamodb(table.sdk_config(sdk_config(&url))).await.unwrap()
}

async fn put_numbered(rows: &Rows, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|number| format!("key-{number:03}")).collect();
    for key in &keys {
        rows.put(key, json!({ "name": key })).await;
    }
    keys
}

async fn values_of_every_type_come_back_as_written(rows: Rows) {
    let attributes = json!({
        "text": "東京 \"quoted\"\n", "empty": "", "digits": "007", "flag": false,
        "largest": u64::MAX, "negative": -3, "fraction": 0.25,
        "bytes": { "$binary": BASE64_STANDARD.encode([0, 255, 10]) },
        "list": [1, "two", [], null], "map": { "inner": { "a.b": true }, "none": {} },
        // A reserved word, a path and a placeholder, if they reached an expression.
        "size": 1, "a.b[0]": 2, "#n0 = :v0": 3,
    });
    let written = rows.write("key", &Condition::absent(), &Change::to(&attributes)).await;
    assert_eq!(written, Written::Applied(row(attributes.clone())));
    assert_eq!(rows.reconnected().await.get("key").await, Some(row(attributes)));
}

async fn a_condition_decides_writes_and_deletes_alike(rows: Rows) {
    let (any, stored) = (Condition::default, json!({ "n": 5, "text": "9", "big": u64::MAX }));
    // Whether it holds on that row, and whether it holds on none.
    let cases = [
        (any(), true, true),
        (Condition::absent(), false, true),
        (Condition::present(), true, false),
        (any().equals("n", 5), true, false),
        (any().equals("n", 6), false, false),
        (any().equals("text", "9"), true, false),
        (any().equals("text", 9), false, false),
        (any().equals("big", u64::MAX - 1), false, false),
        (any().equals("missing", 5), false, false),
        (any().differs("n", 5), false, true),
        (any().differs("n", 6), true, true),
        (any().differs("text", 9), true, true),
        (any().differs("missing", true), true, true),
        (any().at_least("n", 5), true, false),
        (any().at_least("n", 10), false, false),
        (any().at_least("text", 1), false, false),
        (any().at_least("missing", 0), false, false),
        (any().at_least("n", 4).not_at_least("n", 6), true, false),
        (any().not_at_least("n", 4), false, true),
        (any().not_at_least("n", 5), false, true),
        (any().not_at_least("n", 10), true, true),
        (any().not_at_least("text", 1), true, true),
        (any().not_at_least("missing", 0), true, true),
        (Condition::present().differs("n", 6).equals("text", "9"), true, false),
        (Condition::present().differs("n", 6).equals("text", "8"), false, false),
        (any().differs("n", 5).equals("text", "8"), false, false),
    ];
    let touch = Change::default().set("touched", true);
    for (when, on_the_row, on_none) in cases {
        for (before, holds) in [(Some(row(stored.clone())), on_the_row), (None, on_none)] {
            let case = format!("{when:?} on {before:?}");
            for key in ["written", "deleted"] {
                assert!(rows.delete(key, &any()).await);
                if before.is_some() {
                    rows.put(key, stored.clone()).await;
                }
            }
            let mut touched = before.clone().unwrap_or_default();
            touched.0.insert("touched".into(), true.into());
            let (answer, after) = match holds {
                true => (Written::Applied(touched.clone()), Some(touched)),
                false => (Written::Refused(before.clone()), before.clone()),
            };
            assert_eq!(rows.write("written", &when, &touch).await, answer, "{case}");
            assert_eq!(rows.get("written").await, after, "{case}");
            assert_eq!(rows.delete("deleted", &when).await, holds, "{case}");
            assert_eq!(rows.get("deleted").await, before.filter(|_| !holds), "{case}");
        }
    }
}

async fn a_change_sets_removes_and_counts_and_keeps_what_it_does_not_name(rows: Rows) {
    let unknown = json!({ "from": ["a later release"] });
    let before = json!({ "a": { "x": 1 }, "b": 2, "c": 3, "count": 41, "unknown": unknown });
    rows.put("key", before).await;
    let change = (Change::default().set("a", json!({ "y": 2 })).set("b", None::<u64>))
        .remove("c")
        .remove("never there")
        .increment("count")
        .increment("fresh");
    let after = row(json!({ "a": { "y": 2 }, "count": 42, "fresh": 1, "unknown": unknown }));
    let written = rows.write("key", &Condition::present(), &change).await;
    assert_eq!(written, Written::Applied(after.clone()));
    assert_eq!(rows.get("key").await, Some(after));
}

async fn a_change_that_only_removes_still_creates_the_row(rows: Rows) {
    creates_an_empty_row(rows, Change::default().remove("x")).await;
}

/// Not on moto, which crashes on an update that has no expression.
#[tokio::test]
async fn an_empty_change_still_creates_the_row() {
    for site in [Site::sqlite(), Site::dynamodb()] {
        creates_an_empty_row(Rows::of(&site.store().await), Change::default()).await;
    }
    creates_an_empty_row(Rows::of(&Store::memory()), Change::default()).await;
}

async fn creates_an_empty_row(rows: Rows, change: Change) {
    let written = rows.write("key", &Condition::absent(), &change).await;
    assert_eq!(written, Written::Applied(row(json!({}))));
    assert_eq!(rows.get("key").await, Some(row(json!({}))));
}

async fn counting_on_text_fails_and_changes_nothing(rows: Rows) {
    rows.put("key", json!({ "count": "many" })).await;
    let outcome = rows.count("key").await;
    assert!(matches!(outcome, Err(StoreError::Unusable(_))), "{outcome:?}");
    assert_eq!(rows.get("key").await, Some(row(json!({ "count": "many" }))));
}

async fn a_listing_shows_each_row_once_whatever_the_page_size(rows: Rows) {
    assert!(rows.keys(10).await.is_empty());
    let keys = put_numbered(&rows, 40).await;
    for limit in [1, 3, 40, 1_000] {
        assert_eq!(rows.keys(limit).await, keys, "in pages of {limit}");
    }
}

async fn a_listing_passes_each_waypoint_in_order(rows: Rows) {
    put_numbered(&rows, 40).await;
    let (waypoints, mut passed) = (rows.backend.waypoints(rows.collection.kind), Vec::new());
    let list = async |cursor: Option<&str>| rows.backend.list(&rows.collection, cursor, 2).await;
    while let Some(next) = list(passed.last().map(String::as_str)).await.unwrap().next {
        passed.push(next);
    }
    passed.retain(|cursor| waypoints.contains(cursor));
    assert_eq!(passed, waypoints);
}

async fn a_listing_goes_on_after_the_row_at_its_cursor_is_deleted(rows: Rows) {
    let keys = put_numbered(&rows, 40).await;
    let (mut seen, mut cursor) = (Vec::new(), None);
    loop {
        let page = rows.backend.list(&rows.collection, cursor.as_deref(), 2).await.unwrap();
        for (key, _) in page.rows {
            assert!(rows.delete(&key, &Condition::present()).await);
            seen.push(key);
        }
        let Some(next) = page.next else { break };
        cursor = Some(next);
    }
    seen.sort();
    assert_eq!(seen, keys);
}

/// DynamoDB cuts a page off at 1 MB, and this kind lies in a single partition.
async fn large_rows_are_all_listed_and_all_fetched(rows: Rows) {
    let rows = rows.beside("shop", Kind::Control);
    let keys = ["a", "b", "c", "d", "e"].map(String::from);
    for key in &keys {
        rows.put(key, json!({ "text": key.repeat(300_000) })).await;
    }
    assert_eq!(rows.keys(1_000).await, keys);
    assert!(rows.backend.get_many(&rows.collection, &keys).await.unwrap().keys().eq(&keys));
}

async fn a_batch_returns_exactly_the_rows_that_exist(rows: Rows) {
    let stored = put_numbered(&rows, 30).await;
    let asked: Vec<_> = (10..110).map(|number| format!("key-{number:03}")).collect();
    let found = rows.backend.get_many(&rows.collection, &asked).await.unwrap();
    let expected = stored[10..].iter().map(|key| (key.clone(), row(json!({ "name": key }))));
    assert_eq!(found, expected.collect());
    assert!(rows.backend.get_many(&rows.collection, &[]).await.unwrap().is_empty());
}

async fn one_of_several_racing_writers_wins_and_the_rest_see_its_row(rows: Rows) {
    let writers = join_all((0..6).map(|_| rows.reconnected())).await;
    rows.put("key", json!({ "version": 0 })).await;
    for version in 0..10 {
        let as_read = &Condition::present().equals("version", version);
        let answers = join_all(writers.iter().enumerate().map(|(id, writer)| async move {
            let take = Change::default().set("holder", id).set("version", version + 1);
            writer.write("key", as_read, &take).await
        }));
        let (answers, stored) = (answers.await, rows.get("key").await.unwrap());
        for (id, answer) in answers.into_iter().enumerate() {
            match stored.0["holder"] == id {
                true => assert_eq!(answer, Written::Applied(stored.clone())),
                false => assert_eq!(answer, Written::Refused(Some(stored.clone()))),
            }
        }
    }
}

async fn racing_increments_each_get_a_number_of_their_own(rows: Rows) {
    let writers = join_all((0..6).map(|_| rows.reconnected())).await;
    let answers = join_all(writers.iter().cycle().take(30).map(|it| it.count("key"))).await;
    let mut numbers: Vec<_> = (answers.into_iter())
        .map(|answer| match answer {
            Ok(Written::Applied(row)) => row.0["count"].as_u64().unwrap(),
            other => panic!("{other:?}"),
        })
        .collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=30));
}

async fn odd_keys_stay_apart(rows: Rows) {
    let longest = "é".repeat(Key::MAX_BYTES / 2);
    let odd = ["a", "A", " a", "a ", "1", "01", "1.0", "3:", ":", "a:b:c", "#0", "%", "'; --"];
    let unicode = ["\u{e9}", "e\u{301}", "東京", "🦀", &longest];
    let mut keys: Vec<_> = odd.into_iter().chain(unicode).map(String::from).collect();
    keys.sort();
    for key in &keys {
        rows.put(key, json!({ "name": key })).await;
    }
    assert_eq!(rows.keys(1).await, keys);
    let found = rows.backend.get_many(&rows.collection, &keys).await.unwrap();
    for key in &keys {
        assert_eq!(found[key], row(json!({ "name": key })));
    }
}

async fn applications_and_kinds_see_nothing_of_each_other(rows: Rows) {
    rows.put("key", json!({ "mine": true })).await;
    for (app, kind) in [("sho", Kind::Leases), ("Shop", Kind::Leases), ("shop", Kind::Chunks)] {
        let other = rows.beside(app, kind);
        assert_eq!(other.get("key").await, None);
        assert!(other.keys(10).await.is_empty());
        other.put("key", json!({ "mine": false })).await;
        assert!(other.delete("key", &Condition::present()).await);
    }
    assert_eq!(rows.get("key").await, Some(row(json!({ "mine": true }))));
}
