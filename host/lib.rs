//! Leasehold gives each of many named pieces of work to exactly one of many processes, through
//! PostgreSQL, DynamoDB, ZooKeeper or an SQLite file.
//!
//! ```no_run
#![doc = include_str!("../examples/worker.rs")]
//! ```
//!
//! Start with [`Coordinator::builder`]. A handler is given a [`Lease`], and [`Admin`] inspects and
//! steers the whole fleet. A [`Schedule`] runs a job for each lease at set times, and a
//! [`Directory`] tells callers who holds a key.
//!
//! | Cargo feature | Adds | Default |
//! |---|---|---|
//! | `postgres` | the PostgreSQL store | yes |
//! | `zookeeper` | the ZooKeeper store | yes |
//! | `dynamodb` | the DynamoDB store | yes |
//! | `sqlite` | the SQLite store | yes |
//! | `fleet` | leases, and the Wasm runtime that places them; permits and the directory need neither | yes |
//! | `serve` | a tower layer that admits requests only while their lease is held | yes |
//! | `kinesis` | keys from a Kinesis stream, and a reader for its shards | yes |
//! | `kcl` | work on a lease table of the Kinesis Client Library | yes |
//! | `http` | the dashboard and the REST API, as an axum router | yes |
//! | `cli` | the `leasehold` binary, and every other feature | yes |
//!
//! # Stability
//!
//! Semantic versioning covers what these pages show, but for the wording of messages and the
//! `utoipa` schemas. Four other crates' types are part of the API: `axum::Router`,
//! `aws_config::SdkConfig`, `aws_sdk_dynamodb::types::TransactWriteItem` and `serde_json::Value`.
//! So are the types of `http` and `tower` that the `serve` layer takes and returns.

#![warn(missing_docs)]
#![deny(unsafe_code)]

// Permits use only a part of the base modules, and three modules also serve the binary's commands.
// The default build has every feature, so there nothing is allowed.
#[cfg(feature = "fleet")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
mod admin;
#[cfg(any(feature = "dynamodb", feature = "kinesis"))]
mod aws;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "http")]
mod console;
#[cfg(feature = "fleet")]
mod coordinator;
#[cfg(feature = "cli")]
mod copy;
#[cfg(feature = "cli")]
mod csv_table;
pub mod directory;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod error;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(feature = "fleet")]
mod history;
#[cfg(feature = "fleet")]
mod idle_check;
#[cfg(feature = "kcl")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
pub mod kcl;
#[cfg(feature = "kinesis")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
pub mod kinesis;
#[cfg(feature = "fleet")]
mod leader;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod lease;
#[cfg(feature = "cli")]
mod listener;
#[cfg(feature = "cli")]
mod loopback;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod member;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod metrics;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod names;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
pub mod permit;
#[cfg(feature = "fleet")]
mod placement;
#[cfg(feature = "fleet")]
mod policy;
#[cfg(feature = "cli")]
mod policy_simulator;
#[cfg(feature = "cli")]
mod proxy;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
mod routing;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
mod runtime;
#[cfg(feature = "fleet")]
#[cfg_attr(not(feature = "cli"), allow(unused_imports))]
mod schedule;
#[cfg(feature = "serve")]
pub mod serve;
#[cfg(feature = "fleet")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
mod shard_model;
#[cfg(feature = "cli")]
mod sidecar;
#[cfg(feature = "cli")]
mod startup_retry;
#[cfg_attr(not(feature = "fleet"), allow(dead_code, unused_imports))]
pub mod store;
#[cfg(feature = "cli")]
mod supervisor;
#[cfg(feature = "fleet")]
#[doc(hidden)]
pub mod unstable;
#[cfg(feature = "fleet")]
mod worker;

#[cfg(feature = "fleet")]
pub use self::admin::{Admin, LeaseFilter, LeaseOrder, NewLease, Topic};
#[cfg(feature = "http")]
pub use self::console::{Access, router};
#[cfg(feature = "fleet")]
pub use self::coordinator::{Builder, Coordinator};
pub use self::directory::Directory;
pub use self::error::{Cause, Error, LossReason, Result};
pub use self::lease::Address;
#[cfg(all(feature = "dynamodb", feature = "fleet"))]
pub use self::lease::DynamoDbCheckpoints;
#[cfg(feature = "fleet")]
pub use self::lease::{HandlerResult, Lease, WarmUp};
pub use self::metrics::metrics;
pub use self::names::{Checkpoint, Key, Labels, PolicyName, Token, WorkerName};
#[cfg(feature = "fleet")]
pub use self::schedule::{Run, Schedule};
#[cfg(feature = "dynamodb")]
pub use self::store::dynamodb::DynamoDbTable;
pub use self::store::{blob::Digest, open::Store};
#[cfg(feature = "fleet")]
pub use self::worker::WorkerHealth;

/// What [`Admin`] tells of a fleet.
#[cfg(feature = "fleet")]
pub mod info {
    pub use crate::admin::{
        ActivationRecord, Busiest, Concern, CurrentRun, Drain, Explanation, FleetBacklog, Health,
        LeaseCounts, LeaseInfo, LeaseState, Listing, PolicyInfo, PolicyState, PolicyStatus,
        Relabelling, ReplayPlan, ReplayedLease, ScheduleInfo, Status, SyncPlan, WorkerInfo,
        WorkerState,
    };
    pub use crate::history::{Event, EventItem, EventKind};
    pub use crate::lease::FinishedRun;
    pub use crate::placement::{AffectedLease, RequirementsEffect};
    pub use crate::policy::{
        Activation, Balance, PlannedMove, Preview, SavedLease, SavedWorker, Shadowing, Snapshot,
        WorkerShare,
    };
}
