//! Membership: a process has a row with a heartbeat counter, which renews all its leases.

mod deadline;
mod epoch;
mod failure_detector;
mod heartbeat;
mod lost_writes;
mod proof_of_death;
mod row;
mod timing;
mod topics;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, watch};

pub(crate) use self::deadline::Deadline;
pub(crate) use self::epoch::await_safe_epoch;
pub(crate) use self::failure_detector::{FailureDetector, Observation};
use self::lost_writes::WatchedTake;
pub(crate) use self::lost_writes::{TakeGuard, UnconfirmedTake};
use self::proof_of_death::LocalPeers;
#[allow(unused_imports, reason = "only the binary uses it")]
pub(crate) use self::proof_of_death::end_dead_member;
pub(crate) use self::row::{MemberRole, MemberRow, SetAside, stated_duration};
pub(crate) use self::timing::{DEFAULT_LEASE_DURATION, Timing};
use self::topics::announce_end;
pub(crate) use self::topics::{FLEET_TOPIC, end_topic};
use crate::names::MemberId;
use crate::runtime::{Env, Executor, Instant, ProtocolMonitor, Task};
use crate::store::{
    Change, Client, Condition, Digest, Kind, Row, StoreError, StoreResult, WriteLimiter, Written,
};

pub(crate) struct Member {
    pub id: MemberId,
    pub timing: Timing,
    pub deadline: Deadline,
    /// Its beats and lease writes must be conditional on this.
    pub epoch: Option<u64>,
    own_row: watch::Sender<OwnRow>,
    announcement: watch::Sender<Announcement>,
    beat_now: Notify,
    beats_slowly: watch::Sender<bool>,
    /// Why the latest beat failed.
    beat_error: watch::Sender<Option<StoreError>>,
    writes: WriteLimiter,
    /// A member that could not release or checkpoint must not keep its leases.
    pub protocol: ProtocolMonitor,
    unconfirmed: Mutex<Vec<WatchedTake>>,
    writes_lost_at: OnceLock<Instant>,
    /// Keeps the member's lock, and watches another's, until the member lapses.
    _peer_watch: Option<Task<Option<()>>>,
}

/// The member's own row, as last read.
pub(crate) struct OwnRow {
    pub row: MemberRow,
    pub received: Instant,
}

/// What the next beat announces.
#[derive(Clone, Copy)]
struct Announcement {
    leaving: bool,
    report: Option<Digest>,
    round_at_ms: Option<u64>,
    fleet_revision: Option<u64>,
}

/// A member whose row may not exist yet.
pub(crate) struct PendingMember {
    id: MemberId,
    row: MemberRow,
    timing: Timing,
    first_sent: Instant,
    peers: Option<Arc<LocalPeers>>,
}

impl PendingMember {
    pub fn new(client: &Client, row: MemberRow, timing: Timing) -> Self {
        let id = MemberId(client.env.random());
        let peers = LocalPeers::new(client, id, row.role).map(Arc::new);
        Self { id, row, timing, first_sent: client.env.now(), peers }
    }

    /// Creates the row. After an error, call this again: the row may be there. The client must
    /// be one for the protocol executor.
    pub async fn join(&self, client: &Client) -> StoreResult<Member> {
        let mut change = Change::to(&self.row);
        if let Some(peers) = &self.peers {
            peers.end_predecessors().await?;
            change = peers.name_lock(change);
        }
        let (sent, key) = (client.env.now(), self.id.to_string());
        let sent = match client.write(Kind::Members, &key, &Condition::absent(), &change).await? {
            Written::Applied(_) => sent,
            // An earlier attempt landed, and there is no telling which.
            Written::Refused(_) => self.first_sent,
        };
        let deadline = Deadline::until(sent + self.timing.term(), client.env.clone());
        let peer_watch = self.peers.clone().map(|peers| {
            let (deadline, timing) = (deadline.clone(), self.timing);
            let watch = async move { deadline.guard(peers.watch(timing)).await };
            client.env.spawn(Executor::Protocol, watch)
        });
        Ok(Member {
            id: self.id,
            timing: self.timing,
            deadline,
            epoch: self.row.epoch,
            own_row: watch::Sender::new(OwnRow { row: self.row.clone(), received: sent }),
            announcement: watch::Sender::new(Announcement {
                leaving: false,
                report: self.row.report,
                round_at_ms: None,
                fleet_revision: None,
            }),
            beat_now: Notify::new(),
            beats_slowly: watch::Sender::new(false),
            beat_error: watch::Sender::new(None),
            writes: WriteLimiter::new(client),
            protocol: ProtocolMonitor::new(&client.env, self.timing.lease),
            unconfirmed: Mutex::default(),
            writes_lost_at: OnceLock::new(),
            _peer_watch: peer_watch,
        })
    }
}

impl Member {
    pub fn own_row(&self) -> watch::Receiver<OwnRow> {
        self.own_row.subscribe()
    }

    /// Reads the member's own row without waiting for a beat.
    pub async fn read_own_row(&self, client: &Client) -> StoreResult<()> {
        let sent = client.env.now();
        let row = client.get(Kind::Members, &self.id.to_string()).await?;
        if let Some(row) = row.and_then(|row| self.decode_own_row(&row)) {
            self.observe_own_row(row, sent, client.env.now());
        }
        Ok(())
    }

    /// `None` if the row is unreadable, or a manual edit has changed its identity.
    fn decode_own_row(&self, row: &Row) -> Option<MemberRow> {
        let known = self.own_row.borrow();
        row.decode().ok().filter(|row: &MemberRow| row.identity() == known.row.identity())
    }

    /// Beats and reads overlap, so the later reply may show the older row.
    fn observe_own_row(&self, row: MemberRow, sent: Instant, received: Instant) {
        self.own_row.send_if_modified(|known| {
            let newer = sent >= known.received
                || row.assignment_version > known.row.assignment_version
                || row.beats > known.row.beats;
            if newer {
                *known = OwnRow { row, received };
            }
            newer
        });
    }

    pub fn announce_report(&self, report: Digest) {
        self.announcement.send_modify(|announcement| announcement.report = Some(report));
    }

    pub fn announce_round(&self, at_ms: u64) {
        self.announcement.send_modify(|announcement| announcement.round_at_ms = Some(at_ms));
    }

    pub fn announce_fleet_revision(&self, revision: Option<u64>) {
        self.announcement.send_modify(|announcement| announcement.fleet_revision = revision);
    }

    pub fn announce_leaving(&self) {
        self.announcement.send_modify(|announcement| announcement.leaving = true);
        self.beat_at_once();
    }

    pub fn beat_at_once(&self) {
        self.beat_now.notify_one();
    }

    /// Three beats a term are enough for a member that holds nothing.
    pub fn beat_slowly(&self, slowly: bool) {
        self.beats_slowly.send_replace(slowly);
    }

    pub fn is_beating_slowly(&self) -> bool {
        *self.beats_slowly.borrow()
    }

    /// Runs a lease write so that it cannot starve a beat: a few at a time, and none while beats
    /// are failing.
    pub async fn paced<T>(&self, write: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        let beating = async { self.beat_error.subscribe().wait_for(Option::is_none).await.is_ok() };
        self.writes.run(beating, write).await
    }

    pub fn beat_error(&self) -> Option<StoreError> {
        self.beat_error.borrow().clone()
    }

    pub async fn beats_fail_for(&self, env: &Env, span: Duration) {
        let mut error = self.beat_error.subscribe();
        while error.wait_for(Option::is_some).await.is_ok()
            && env.within(span, error.wait_for(Option::is_none)).await.is_some()
        {}
    }
}

/// Marks one of this process's own members as ended. Its handlers must have stopped, or had their
/// stopping margin.
pub(crate) async fn end_own_member(
    client: &Client,
    id: MemberId,
    successor: Option<MemberId>,
) -> StoreResult<()> {
    let change =
        MemberRow::ending().set("successor", successor).set("leaving", successor.is_none());
    let key = id.to_string();
    let written =
        client.write_idempotent(Kind::Members, &key, &Condition::present(), &change).await?;
    if let Written::Applied(row) = written {
        announce_end(client, id, &row).await;
    }
    Ok(())
}

/// Deletes the row of a member that has ended. A failure leaves it for the next collector.
pub(crate) async fn collect_member(client: &Client, id: MemberId) {
    let ended = Condition::present().equals("ended", true);
    match client.delete(Kind::Members, &id.to_string(), &ended).await {
        Ok(true) => tracing::debug!(member = %id, "collected a member"),
        Ok(false) => {}
        Err(error) => tracing::debug!(member = %id, %error, "cannot collect a member"),
    }
}

/// The host's name and the process id.
pub(crate) fn default_name() -> String {
    format!("{}-{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
