//! The interface to a store, for implementing your own.
//!
//! Implement [`Backend`], wrap it with [`Store::new`](crate::Store::new), and check it with
//! [`contract::run`]. Workers, permits and `Admin` then use it like a built-in store.
//!
//! Numbers are exact 64-bit integers, and keys and text are compared byte for byte. Rows can have
//! 300 KB. Return [`StoreError::unavailable`] for what may pass, and [`StoreError::unusable`] for
//! what needs a person. A panic counts as unavailable.
//!
//! To decide a write, call [`Written::evaluate`] inside a transaction or a compare-and-swap, or
//! translate [`Condition::predicates`] and [`Change::mutations`] for the database. A later release
//! may add to both: return [`StoreError::unsupported`] for one that you do not know.

mod backend;
pub(crate) mod blob;
mod capacity;
mod client;
pub mod contract;
#[cfg(feature = "dynamodb")]
pub(crate) mod dynamodb;
mod format;
mod hints;
mod memory;
pub(crate) mod open;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod row;
pub(crate) mod secret_url;
#[cfg(feature = "sqlite")]
mod sqlite;
mod write_limiter;
#[cfg(feature = "zookeeper")]
mod zookeeper;

/// Goes on each `impl Backend`.
#[doc(no_inline)]
pub use async_trait::async_trait;

pub use self::backend::{Backend, Collection, Epoch, Kind, Limits, Page, Written};
pub(crate) use self::blob::{BlobRow, Digest, pack, unpack};
pub(crate) use self::client::{Client, FAN_OUT, FULL_PAGE, WIDE_FAN_OUT};
#[allow(unused_imports, reason = "only the binary uses it")]
pub(crate) use self::format::INCOMPLETE_FORMAT;
pub(crate) use self::format::{SETTINGS, refuse_newer_format};
pub use self::hints::HintSender;
pub(crate) use self::hints::Hints;
pub(crate) use self::open::Store;
pub use self::row::{Binary, Change, Condition, Mutation, Predicate, Row};
pub(crate) use self::row::{FORMAT, Unreadable};
pub(crate) use self::write_limiter::WriteLimiter;
pub use crate::error::{StoreError, StoreResult};
