//! Where rows are kept, and as what bytes. This is a stored format.
//!
//! A row is the node `ROOT/APP#KIND/BUCKET/NAME`, whose data is `{"key": KEY, "attributes":
//! {...}}`. `NAME` is the SHA-256 of the key in hexadecimal. `BUCKET` is its first two digits for
//! leases, and its first for other kinds. Empty buckets stay. Each row has one empty child with a
//! random name, its marker, which is made and deleted with it, and which every write tests.
//!
//! A list of children takes 68 bytes a row, so it would reach a server's limit of 1 MB at 3.9
//! million leases, or 240,000 rows of another kind. Servers keep every node in their heap.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::store::{Collection, Kind, Row, StoreError, StoreResult};

/// A server drops the connection on a request of 1 MiB. The rest of that is for paths and ACLs.
const MAX_NODE_BYTES: usize = 1_000_000;

/// The paths of one collection: `ROOT/APP#KIND/BUCKET/NAME`.
pub(super) struct Paths {
    pub collection: String,
    bucket_digits: usize,
}

impl Paths {
    pub fn of(root: &str, collection: &Collection) -> Self {
        // A listing reads every bucket, so the kinds that stay small have few.
        let bucket_digits = if collection.kind == Kind::Leases { 2 } else { 1 };
        Self { collection: format!("{root}/{collection}"), bucket_digits }
    }

    /// A name starts with its bucket's, so both sort alike.
    pub fn bucket_of<'a>(&self, name: &'a str) -> &'a str {
        name.get(..self.bucket_digits).unwrap_or(name)
    }

    pub fn bucket(&self, bucket: &str) -> String {
        format!("{}/{bucket}", self.collection)
    }

    pub fn row(&self, name: &str) -> String {
        format!("{}/{name}", self.bucket(self.bucket_of(name)))
    }
}

/// A hash is valid in a path whatever the key, and its length bounds that of a list of children.
pub(super) fn name_of(key: &str) -> String {
    hex::encode(Sha256::digest(key))
}

pub(super) fn encode(key: &str, row: &Row) -> StoreResult<Vec<u8>> {
    let data = json!({ "key": key, "attributes": row.0 }).to_string().into_bytes();
    if data.len() > MAX_NODE_BYTES {
        return Err(StoreError::unusable(format!(
            "the row {key:?} would have {} bytes, and ZooKeeper takes {MAX_NODE_BYTES} at most; \
             store less in it",
            data.len()
        )));
    }
    Ok(data)
}

/// The key and the row. `None` if the node is damaged.
pub(super) fn decode(data: &[u8]) -> Option<(String, Row)> {
    #[derive(Deserialize)]
    struct Stored {
        key: String,
        attributes: Map<String, Value>,
    }
    let Stored { key, attributes } = serde_json::from_slice(data).ok()?;
    Some((key, Row(attributes)))
}

/// A damaged node becomes a row with no attributes, which no reader accepts.
pub(super) fn decode_row(data: &[u8]) -> Row {
    decode(data).map(|(_, row)| row).unwrap_or_default()
}
