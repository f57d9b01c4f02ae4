//! A store's rows as DynamoDB's items, exactly as they go over the wire.

use std::path::Path;

use leasehold::store::Kind;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::simulation::snapshot::KINDS;
use crate::store::rows::Rows;
use crate::support::emulator::TABLE;
use crate::support::http::Http;
use crate::support::site::Site;

pub struct Stored {
    pub app: String,
    pub kind: Kind,
    pub key: String,
    pub attributes: Value,
}

/// The rows of an SQLite store, read without Leasehold.
pub fn rows_in(file: &Path) -> Vec<Stored> {
    let database = rusqlite::Connection::open(file).unwrap();
    let mut query = database.prepare("SELECT * FROM leasehold_rows").unwrap();
    let rows = query.query_map((), |row| <(String, String, String)>::try_from(row)).unwrap();
    let stored = |(collection, key, attributes): (String, String, String)| {
        let (app, name) = collection.split_once('#').unwrap();
        let kind = KINDS.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name));
        let attributes = serde_json::from_str(&attributes).unwrap();
        Stored { app: app.to_owned(), kind: kind.expect(name), key, attributes }
    };
    rows.map(Result::unwrap).map(stored).collect()
}

/// Writes the rows to the site's store, as this release does.
pub fn put_all(site: &Site, rows: &[Stored]) {
    Runtime::new().unwrap().block_on(async {
        let store = Rows::of(&site.store().await);
        for row in rows {
            store.beside(&row.app, row.kind).put(&row.key, row.attributes.clone()).await;
        }
    });
}

/// What this release writes to DynamoDB for these rows, an item a line.
pub fn dump(rows: &[Stored]) -> String {
    let site = Site::dynamodb();
    put_all(&site, rows);
    let scan = call(&site, "Scan", &json!({ "TableName": TABLE }));
    assert_eq!(scan["LastEvaluatedKey"], Value::Null, "a fixture fits one page");
    scan["Items"].as_array().unwrap().iter().map(|item| format!("{item}\n")).collect()
}

pub async fn restore(items: &str) -> Site {
    let site = Site::dynamodb();
    site.store().await;
    for line in items.lines() {
        let item: Value = serde_json::from_str(line).unwrap();
        call(&site, "PutItem", &json!({ "TableName": TABLE, "Item": item }));
    }
    site
}

/// The emulator wants a signature's fields, and ignores their values.
fn call(site: &Site, action: &str, request: &Value) -> Value {
    let headers = [
        ("x-amz-target", &*format!("DynamoDB_20120810.{action}")),
        ("content-type", "application/x-amz-json-1.0"),
        ("x-amz-date", "20260101T000000Z"),
        ("authorization", "AWS4-HMAC-SHA256 Credential=dummy, SignedHeaders=host, Signature=dummy"),
    ];
    let emulator = Http::new(site.emulator.as_ref().unwrap().url.clone());
    emulator.send("POST", "/", &headers, &request.to_string()).json()
}
