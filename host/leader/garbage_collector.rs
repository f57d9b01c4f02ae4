//! Deleting ended members, their addresses, old tombstones and blobs that nothing refers to.
//!
//! It runs beside the rounds. Each deletion is conditional, so a deposed leader does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};

use crate::fleet::rows::{note_changes, raise_floor};
use crate::fleet::view::FleetView;
use crate::lease::{LeaseRow, RowWrite};
use crate::member::Timing;
use crate::names::{Incarnation, Key, MemberId, Token};
use crate::runtime::{Executor, Instant, Task};
use crate::store::{BlobRow, Client, Condition, Digest, FAN_OUT, Kind, StoreError, StoreResult};

/// Lease durations between passes, and for which something must be garbage before it goes.
const INTERVAL: u32 = 3;
const GRACE: u32 = 6;
/// On a store that bills reads, only one in this many passes lists the blobs.
const PASSES_PER_BILLED_LISTING: u64 = 4;
/// A blob in chunks is referred to only once its slow upload is over.
const UPLOAD_GRACE: Duration = Duration::from_secs(3600);

pub(super) struct GarbageCollector {
    client: Client,
    timing: Timing,
    next_pass: Instant,
    passes: u64,
    pass: Option<Task<GarbageAges>>,
    ages: GarbageAges,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Garbage {
    Member(MemberId),
    /// With the holder that it names, which has ended.
    Tombstone(Key, Incarnation, Option<MemberId>),
    /// That of a holder which has ended, on a lease that no one has taken since. Directories would
    /// go on naming it.
    Address(Key, Incarnation, Token),
    Blob {
        digest: Digest,
        stamp: Incarnation,
        chunks: u16,
    },
}

/// When each piece of garbage was first seen as such.
type GarbageAges = BTreeMap<Garbage, Instant>;

impl GarbageCollector {
    pub fn new(client: Client, timing: Timing) -> Self {
        let next_pass = client.env.now() + timing.lease;
        Self { client, timing, next_pass, passes: 0, pass: None, ages: GarbageAges::new() }
    }

    /// Starts a pass if one is due.
    pub fn tick(&mut self, view: &FleetView) {
        if let Some(ages) = self.pass.as_mut().and_then(FutureExt::now_or_never) {
            (self.pass, self.ages) = (None, ages.unwrap_or_default());
        }
        let now = self.client.env.now();
        if self.pass.is_some() || now < self.next_pass {
            return;
        }
        self.next_pass = now + self.timing.lease * INTERVAL;
        let lists_blobs = !self.client.limits().bills_reads
            || self.passes.is_multiple_of(PASSES_PER_BILLED_LISTING);
        self.passes += 1;
        let longest = view.members.rows().map(|(_, row)| row.duration()).max().unwrap_or_default();
        let pass = CollectionPass {
            client: self.client.clone(),
            grace: longest.max(self.timing.lease * GRACE),
            garbage: dead_rows(view).collect(),
            lists_blobs,
            referenced: view.settings_fault.is_none().then(|| references(view).collect()),
        };
        let ages = std::mem::take(&mut self.ages);
        self.pass = Some(self.client.env.spawn(Executor::Protocol, pass.run(ages)));
    }
}

fn dead_rows(view: &FleetView) -> impl Iterator<Item = Garbage> {
    let members =
        view.members.rows().filter(|(_, row)| row.ended).map(|(id, _)| Garbage::Member(id));
    let may_live =
        |id| view.members.get(id).is_some_and(|it| it.row().is_none_or(|row| !row.ended));
    let is_vacant = move |row: &LeaseRow| !row.holder.is_some_and(may_live);
    let tombstones = (view.leases.rows())
        .filter(move |(_, row)| row.deleted && is_vacant(row))
        .map(|(key, row)| Garbage::Tombstone(key.clone(), row.incarnation, row.holder));
    let addresses = (view.leases.rows())
        .filter(move |(_, row)| is_vacant(row) && !row.deleted)
        .filter_map(|(key, row)| {
            Some(Garbage::Address(key.clone(), row.incarnation, row.holder_address()?.1))
        });
    members.chain(tombstones).chain(addresses)
}

fn references(view: &FleetView) -> impl Iterator<Item = Digest> {
    // No one reads the report of a member that has ended. Its successor may inherit its assignment.
    let rows = view.members.rows().map(|(_, row)| row);
    let members = rows.flat_map(|row| {
        let live = |digest: Option<Digest>| if row.ended { None } else { digest };
        [row.assignment, live(row.report), live(row.edited_leases)]
    });
    members.flatten().chain(view.settings.blobs())
}

struct CollectionPass {
    client: Client,
    grace: Duration,
    garbage: Vec<Garbage>,
    lists_blobs: bool,
    /// `None` if it is not known what the settings refer to.
    referenced: Option<BTreeSet<Digest>>,
}

impl CollectionPass {
    async fn run(mut self, earlier: GarbageAges) -> GarbageAges {
        let mut ages = GarbageAges::new();
        let log = |error: &StoreError| tracing::debug!(%error, "could not list blobs");
        if !self.lists_blobs || self.find_unreferenced_blobs().await.inspect_err(log).is_err() {
            ages = earlier.clone();
            ages.retain(|garbage, _| matches!(garbage, Garbage::Blob { .. }));
        }
        let now = self.client.env.now();
        let mut due = Vec::new();
        for garbage in std::mem::take(&mut self.garbage) {
            let since = earlier.get(&garbage).copied().unwrap_or(now);
            let grace = match garbage {
                Garbage::Blob { chunks: 1.., .. } => self.grace.max(UPLOAD_GRACE),
                _ => self.grace,
            };
            if now.since(since) < grace {
                ages.insert(garbage, since);
            } else {
                due.push((garbage, since));
            }
        }
        let deletions =
            stream::iter(due).map(|(garbage, since)| self.delete_or_keep(garbage, since));
        let left: Vec<_> = deletions.buffered(FAN_OUT).collect().await;
        ages.extend(left.into_iter().flatten());
        ages
    }

    /// Gives the garbage back if it could not be deleted.
    async fn delete_or_keep(&self, garbage: Garbage, since: Instant) -> Option<(Garbage, Instant)> {
        self.delete(&garbage).await.err().map(|_| (garbage, since))
    }

    async fn find_unreferenced_blobs(&mut self) -> StoreResult<()> {
        let Some(referenced) = &mut self.referenced else { return Ok(()) };
        // A policy's key ends in its digest, so even an unreadable row protects its component.
        let policies = self.client.list_all(Kind::Policies).await?.into_keys();
        referenced
            .extend(policies.filter_map(|key| key.rsplit('@').next()?.parse::<Digest>().ok()));
        for (key, row) in self.client.list_all(Kind::Blobs).await? {
            if let (Ok(digest), Ok(BlobRow { stamp, chunks, .. })) = (key.parse(), row.decode())
                && !referenced.contains(&digest)
            {
                self.garbage.push(Garbage::Blob { digest, stamp, chunks });
            }
        }
        Ok(())
    }

    async fn delete(&self, garbage: &Garbage) -> StoreResult<()> {
        let client = &self.client;
        match *garbage {
            Garbage::Member(id) => {
                let ended = Condition::present().equals("ended", true);
                client.delete(Kind::Members, &id.to_string(), &ended).await?;
                tracing::debug!(member = %id, "collected a member");
            }
            Garbage::Address(ref key, incarnation, token) => {
                let RowWrite { condition, change } = LeaseRow::address_removal(incarnation, token);
                client.write(Kind::Leases, key, &condition, &change).await?;
                note_changes(client, std::slice::from_ref(key)).await;
            }
            Garbage::Blob { digest, stamp, chunks } => {
                client.delete_blob(digest, stamp, chunks).await?;
                tracing::debug!(?digest, "collected a blob");
            }
            Garbage::Tombstone(ref key, incarnation, holder) => {
                let row = client.get(Kind::Leases, key).await?;
                if let Some(Ok(row)) = row.map(|row| row.decode::<LeaseRow>())
                    && (row.deleted, row.incarnation, row.holder) == (true, incarnation, holder)
                {
                    raise_floor(client, row.version).await?;
                    client.delete(Kind::Leases, key, &row.unchanged()).await?;
                    tracing::debug!(?key, "collected a tombstone");
                }
            }
        }
        Ok(())
    }
}
