//! A stream on the stand-in, with workers in this process that note what they are given.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::info::LeaseInfo;
use leasehold::kinesis::{Batch, Reader, Start, Streams};
use leasehold::{Admin, Builder, Coordinator, Error, HandlerResult, Lease, LossReason, Store};

use super::standin::{Kinesis, shard_id};
use crate::kcl::rig::{find, idle, until};
use crate::support::emulator::{DUMMY_KEY, REGION, sdk_config};
use crate::support::site::{LEASEHOLD, Site};

pub const STREAM: &str = "orders";
pub const POLL: Duration = Duration::from_millis(200);
/// Their hashes fall in the lower and the upper half of the hash space.
pub const LOW: &str = "a";
pub const HIGH: &str = "b";

/// The payloads that handlers have been given, in order.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub fn note(&self, batch: Batch) -> HandlerResult {
        let texts = batch.records.into_iter().map(|it| String::from_utf8(it.data).unwrap());
        self.0.lock().unwrap().extend(texts);
        Ok(())
    }

    pub fn handler(&self) -> impl Fn(Batch) -> std::future::Ready<HandlerResult> + use<> {
        let seen = self.clone();
        move |batch| std::future::ready(seen.note(batch))
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Everything, once `last` has come.
    pub async fn up_to(&self, last: &str) -> Vec<String> {
        let has_last = |all: &Vec<String>| all.iter().any(|it| it == last);
        find(&format!("{last:?} is read"), async || Some(self.all()).filter(has_last)).await
    }
}

pub async fn connect(url: &str, names: &[&str], start: Start) -> Streams {
    let streams = Streams::named(names.iter().copied()).start_at(start);
    streams.sdk_config(sdk_config(url)).connect().await.unwrap()
}

/// From outside its handler, which may return and free the lease before the answer is seen.
pub async fn finish(lease: &Lease) {
    let outcome = lease.finish().await;
    let released = matches!(outcome, Err(Error::NotHolder { reason: LossReason::Released, .. }));
    assert!(outcome.is_ok() || released, "{outcome:?}");
}

pub fn reader(streams: &Streams) -> Reader {
    Reader::new(streams).poll_interval(POLL).unwrap()
}

/// The real binary, with the stand-in as its Kinesis. Its children find it as `$LEASEHOLD`.
pub fn leasehold(site: &Site, kinesis: &Kinesis, arguments: &str) -> Command {
    let mut command = site.leasehold(arguments);
    command.envs([
        ("AWS_ACCESS_KEY_ID", DUMMY_KEY),
        ("AWS_SECRET_ACCESS_KEY", DUMMY_KEY),
        ("AWS_REGION", REGION),
        ("AWS_ENDPOINT_URL_KINESIS", &kinesis.url),
        ("LEASEHOLD", LEASEHOLD),
    ]);
    command
}

pub struct Rig {
    pub kinesis: Kinesis,
    pub prefix: String,
    pub store: Store,
    pub admin: Admin,
    pub seen: Seen,
}

impl Rig {
    pub async fn with_shards(shards: u128) -> Self {
        let (kinesis, store) = (Kinesis::start(), Store::memory());
        let admin = Admin::open(store.clone()).await.unwrap();
        Self {
            prefix: kinesis.create(STREAM, shards),
            kinesis,
            store,
            admin,
            seen: Seen::default(),
        }
    }

    pub fn put(&self, key: &str, data: &str) -> String {
        self.kinesis.put(STREAM, key, data)
    }

    pub fn key(&self, shard: usize) -> String {
        format!("{}:{}", self.prefix, shard_id(shard))
    }

    pub async fn streams(&self, start: Start) -> Streams {
        connect(&self.kinesis.url, &[STREAM], start).await
    }

    pub fn builder(&self, streams: &Streams) -> Builder {
        let builder = Coordinator::builder(self.store.clone()).streams(streams);
        builder.lease_duration(Duration::from_secs(2))
    }

    /// A worker that holds leases, and reads nothing.
    pub async fn idler(&self, start: Start) -> Coordinator {
        self.builder(&self.streams(start).await).start(idle).await.unwrap()
    }

    /// Leaves leases for these shards, which must be all, and no worker.
    pub async fn add_leases(&self, shards: &[usize]) {
        let idler = self.idler(Start::Oldest).await;
        self.await_leases(shards).await;
        idler.shutdown().await;
    }

    pub async fn worker(&self, start: Start) -> Coordinator {
        let streams = self.streams(start).await;
        self.builder(&streams).start(reader(&streams).handler(self.seen.handler())).await.unwrap()
    }

    pub async fn lease(&self, shard: usize) -> LeaseInfo {
        find("the shard has a lease", async || self.admin.lease(&self.key(shard)).await.ok()).await
    }

    pub async fn keys(&self) -> Vec<String> {
        self.admin.all_leases().await.unwrap().iter().map(|it| it.key.to_string()).collect()
    }

    /// Waits until these shards have leases, and no others do.
    pub async fn await_leases(&self, shards: &[usize]) {
        let wanted: Vec<_> = shards.iter().map(|&shard| self.key(shard)).collect();
        until(&format!("the leases are {shards:?}"), async || self.keys().await == wanted).await;
    }

    pub async fn has_concern(&self, words: &str) -> bool {
        self.admin.status().await.unwrap().concerns.iter().any(|it| it.summary.contains(words))
    }

    pub async fn await_concern(&self, words: &str) {
        until(&format!("the status says {words:?}"), async || self.has_concern(words).await).await;
    }
}
