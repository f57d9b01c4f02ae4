//! Reading and writing the stored format directly. The checker does not see these writes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leasehold::store::{Change, Condition, Kind};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::machine::START_DATE;
use super::network::at_once;
use super::world::{World, collection};

/// A member's id, an incarnation or a stamp.
pub fn id(number: u64) -> String {
    format!("{number:016x}")
}

/// `Null` if there is no such row.
pub fn get(world: &World, kind: Kind, key: &str) -> Value {
    let row = at_once(world.store().get(&collection(kind), key)).unwrap();
    row.map(|row| Value::Object(row.0)).unwrap_or_default()
}

/// Creates the row if need be. A null removes an attribute.
pub fn set(world: &World, kind: Kind, key: &str, attributes: Value) {
    let (to, change) = (collection(kind), Change::to(&attributes));
    at_once(world.store().write(&to, key, &Condition::default(), &change)).unwrap();
}

/// A lease in incarnation 1. The change log does not tell of it.
pub fn add_lease(world: &World, key: &str, attributes: Value) {
    set(world, Kind::Leases, key, json!({ "incarnation": id(1), "version": 1, "edits": 0 }));
    set(world, Kind::Leases, key, attributes);
}

/// A worker named `member-N` that never beats, with a lease duration of an hour. Returns its id.
pub fn add_member(world: &World, number: u64, attributes: Value) -> String {
    let now_ms = (START_DATE + world.now()).as_millis() as u64;
    let row = json!({
        "name": format!("member-{number}"), "role": "worker", "duration_ms": 3_600_000,
        "capacity": 1.0, "joined_at_ms": now_ms, "beats": 0, "beat_at_ms": now_ms,
        "leaving": false, "assignment_version": 0, "standby": false, "ended": false,
        "release": env!("CARGO_PKG_VERSION"),
    });
    set(world, Kind::Members, &id(number), row);
    set(world, Kind::Members, &id(number), attributes);
    id(number)
}

/// The id of a member of this name that has not ended.
pub fn member_named(world: &World, name: &str) -> String {
    let mut rows = world.rows(Kind::Members).into_iter();
    let live = rows
        .find(|(_, row)| row.0.get("name").is_some_and(|it| it == name) && row.0["ended"] == false);
    live.expect("it has joined").0
}

/// Returns its digest.
pub fn put_document(world: &World, document: impl Serialize) -> String {
    let packed = lz4_flex::compress_prepend_size(&serde_json::to_vec(&document).unwrap());
    let (digest, data) = (hex::encode(Sha256::digest(&packed)), BASE64_STANDARD.encode(&packed));
    let row = json!({ "stamp": id(1), "chunks": 0, "data": { "$binary": data } });
    set(world, Kind::Blobs, &digest, row);
    digest
}

/// Returns the assignment's digest.
pub fn assign(world: &World, member: &str, keys: &[impl Serialize]) -> String {
    let digest = put_document(world, keys);
    let version = get(world, Kind::Members, member)["assignment_version"].as_u64().unwrap() + 1;
    let change = json!({ "assignment": digest, "assignment_version": version });
    set(world, Kind::Members, member, change);
    digest
}

/// Returns the report's digest.
pub fn set_report(world: &World, member: &str, report: Value) -> String {
    let digest = put_document(world, report);
    set(world, Kind::Members, member, json!({ "report": digest }));
    digest
}

pub fn report_of(world: &World, member: &str) -> Value {
    let row = get(world, Kind::Members, member);
    let blob = get(world, Kind::Blobs, row["report"].as_str().unwrap());
    let packed = BASE64_STANDARD.decode(blob["data"]["$binary"].as_str().unwrap()).unwrap();
    serde_json::from_slice(&lz4_flex::decompress_size_prepended(&packed).unwrap()).unwrap()
}

/// How many changes the change log has had.
pub fn changes(world: &World) -> u64 {
    get(world, Kind::Control, "changes")["count"].as_u64().unwrap_or_default()
}

pub fn note_change(world: &World, key: &str) {
    set(world, Kind::Control, "changes", json!({ "count": changes(world) + 1, "keys": [key] }));
}

/// Every reader has now missed changes that the log no longer lists.
pub fn overflow_change_log(world: &World) {
    set(world, Kind::Control, "changes", json!({ "count": changes(world) + 1_000, "keys": [] }));
}
