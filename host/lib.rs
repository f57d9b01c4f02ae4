//! Leasehold gives each of many named pieces of work to exactly one of many processes, through
//! DynamoDB or an SQLite file.
//!
//! ```no_run
#![doc = include_str!("../examples/worker.rs")]
//! ```
//!
//! Start with [`Coordinator::builder`]. A handler is given a [`Lease`], and [`Admin`] inspects and
//! steers the whole fleet.
//!
//! | Cargo feature | Adds | Default |
//! |---|---|---|
//! | `dynamodb` | the DynamoDB store | yes |
//! | `sqlite` | the SQLite store | yes |
//! | `http` | the dashboard and the REST API, as an axum router | yes |
//! | `cli` | the `leasehold` binary | yes |

#![warn(missing_docs)]
#![deny(unsafe_code)]

mod admin;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod coordinator;
mod error;
mod fleet;
mod handle;
#[cfg(feature = "http")]
mod http;
mod member;
mod names;
mod policy;
mod runtime;
mod store;
#[cfg(feature = "cli")]
mod supervisor;
#[cfg(feature = "cli")]
mod trial;
#[doc(hidden)]
pub mod unstable;

pub use self::admin::{Admin, NewLease};
pub use self::coordinator::{Builder, Coordinator, HandlerResult};
pub use self::error::{Error, Result};
pub use self::handle::{Lease, LossReason};
#[cfg(feature = "http")]
pub use self::http::router;
pub use self::names::{Checkpoint, Key, Labels, PolicyName, Token, WorkerName};
#[cfg(feature = "dynamodb")]
pub use self::store::DynamoDbTable;
pub use self::store::{Digest, Store};

/// What [`Admin`] tells of a fleet.
pub mod info {
    pub use crate::admin::{
        ActivationRecord, LeaseCounts, LeaseInfo, LeaseState, Listing, PolicyInfo, PolicyState,
        PolicyStatus, Status, WorkerInfo, WorkerState,
    };
    pub use crate::fleet::placement::{Balance, PlannedMove, Preview, Shadowing, WorkerShare};
    pub use crate::policy::{Activation, SavedLease, SavedWorker, Snapshot};
}
