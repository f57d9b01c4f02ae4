//! Leading: a round each beat, which reads the fleet and writes assignments.

mod advisor;
mod chronicler;
mod collector;
mod election;
mod loader;
mod shadow;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;

pub(crate) use self::advisor::Advisor;
use self::chronicler::Chronicler;
use self::collector::Collector;
pub(super) use self::election::contend;
pub(crate) use self::loader::Policies;
use super::placement::{Ages, Board, Memory, Standing};
use super::rows::Assignment;
use super::source::Tending;
use super::view::{Mirror, Worker};
use super::worker::Life;
use crate::member::MemberRow;
use crate::metrics::{self, Outcome};
use crate::names::MemberId;
use crate::store::{Change, Client, Kind, StoreResult, WIDE_FAN_OUT, Written};

const STANDBYS: usize = 2;

struct Leader<'a> {
    life: &'a Life,
    mirror: &'a mut Mirror,
    policies: &'a mut Policies,
    memory: Memory,
    advisor: Advisor,
    collector: Collector,
    chronicler: Chronicler,
    tending: Option<Tending>,
    /// What the last round saw, if it found nothing to do.
    at_rest: Option<(u64, Vec<Standing>)>,
}

impl<'a> Leader<'a> {
    fn new(life: &'a Life, mirror: &'a mut Mirror, policies: &'a mut Policies) -> Self {
        let (timing, env) = (life.member.timing, &life.client.env);
        Self {
            life,
            mirror,
            policies,
            memory: Memory::new(timing.lease, life.config.restart_grace),
            advisor: Advisor::new(env.clone(), timing),
            collector: Collector::new(life.client.clone(), timing),
            chronicler: Chronicler::new(life),
            tending: Tending::of(life),
            at_rest: None,
        }
    }

    /// Signals each round that completes. Returns when the store shows another leader.
    async fn run(&mut self, rounds: watch::Sender<()>) {
        let (env, timing) = (&self.life.client.env, self.life.member.timing);
        let mut failing = false;
        loop {
            let started = env.now();
            let mut next_round = started + timing.beat();
            let round = self.round().await;
            metrics::operation("round", Outcome::of(&round), env.now().since(started));
            match round {
                Ok(false) => return tracing::info!("another worker has become the leader"),
                Ok(true) => {
                    rounds.send_replace(());
                    self.life.member.announce_round(env.wall_ms());
                    failing = false;
                    let next_ending = self.mirror.view.roster.next_due();
                    next_round = next_ending.map_or(next_round, |due| due.min(next_round));
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "a round failed");
                    }
                    next_round = env.now() + env.jitter(timing.beat() / 2);
                }
            }
            env.sleep_until(next_round).await;
        }
    }

    /// Returns whether this member still leads.
    async fn round(&mut self) -> StoreResult<bool> {
        election::watch_fleet(self.life, self.mirror, self.policies).await?;
        if self.mirror.view.leadership.holder() != Some(self.life.member.id) {
            return Ok(false);
        }
        if self.mirror.view.leases.is_loaded() {
            self.place().await?;
            self.record_set_aside().await;
            self.collector.tick(&self.mirror.view);
            self.tending.iter_mut().for_each(|it| it.tick(&self.mirror.view));
            self.chronicler.end_round(&self.mirror.view);
        }
        self.appoint_standbys().await;
        Ok(true)
    }

    async fn place(&mut self) -> StoreResult<()> {
        let (view, now) = (&self.mirror.view, self.life.client.env.now());
        let standings = view.workers().iter().map(|(&id, worker)| Standing::of(view, id, worker));
        let seen = Some((view.revision(), standings.collect()));
        if self.at_rest == seen && !self.advisor.has_work(self.policies) {
            return Ok(());
        }
        self.at_rest = None;

        self.memory.advance(view, now);
        let mut board = Board::new(view, &self.memory, now, Ages::Observed);
        self.memory.failures.reassign(&mut board, now);
        self.advisor.advise(&mut board, self.policies).await;
        let health = self.advisor.health();
        self.chronicler.note_plan(&board, &health);
        self.life.ledger().policy = health;

        let changes = board.new_assignments(|id| stored_length(&view.workers()[&id]));
        if changes.is_empty() {
            self.at_rest = seen.filter(|_| !self.memory.is_ticking());
            return Ok(());
        }
        self.publish(&board, changes).await
    }

    /// If only some land, keys are assigned twice or never, and the next round mends that.
    async fn publish(
        &mut self,
        board: &Board,
        changes: Vec<(MemberId, Assignment)>,
    ) -> StoreResult<()> {
        let (client, view) = (&self.life.client, &mut self.mirror.view);
        let swaps: Vec<_> = (changes.into_iter())
            .map(|(id, keys)| assign(client, id, view.workers()[&id].row.assignment_version, keys))
            .collect();
        let swaps: Vec<_> = stream::iter(swaps).buffer_unordered(WIDE_FAN_OUT).collect().await;
        self.life.expect_assignment.notify_one();
        let (mut outcome, mut written) = (Ok(()), BTreeSet::new());
        for swap in swaps {
            match swap {
                Ok(Some((id, row, keys))) => {
                    view.adopt(id, row, Arc::new(keys));
                    written.insert(id);
                }
                Ok(None) => tracing::debug!("an assignment was refused"),
                Err(error) => outcome = Err(error),
            }
        }
        self.chronicler.note_moves(board, view, &written);
        outcome
    }

    /// For consoles, for the workers themselves, and for the next leader.
    async fn record_set_aside(&self) {
        for (id, set_aside) in self.memory.failures.set_aside() {
            if self.mirror.view.workers().get(&id).is_some_and(|it| it.row.set_aside != set_aside) {
                self.mark(id, Change::default().set("set_aside", set_aside)).await;
            }
        }
    }

    /// The next round finds out if this failed.
    async fn mark(&self, id: MemberId, change: Change) {
        let (key, live) = (id.to_string(), MemberRow::is_live());
        if let Err(error) = self.life.client.write(Kind::Members, &key, &live, &change).await {
            tracing::debug!(%error, "could not change a worker's row");
        }
    }

    /// One that was replaced while it was silent may return, so there can be too many as well.
    async fn appoint_standbys(&self) {
        let view = &self.mirror.view;
        let others = view.workers().iter().filter(|&(&id, worker)| {
            let standing = Standing::of(view, id, worker);
            id != self.life.member.id && !matches!(standing, Standing::Leaving | Standing::Silent)
        });
        let (standbys, candidates): (Vec<_>, Vec<_>) = others.partition(|(_, it)| it.row.standby);
        let appointed = candidates.iter().take(STANDBYS.saturating_sub(standbys.len()));
        for (id, worker) in appointed.chain(standbys.iter().skip(STANDBYS)) {
            self.mark(**id, Change::default().set("standby", !worker.row.standby)).await;
        }
    }
}

/// `None` if the assignment has gone missing.
fn stored_length(worker: &Worker) -> Option<usize> {
    let missing = worker.report.as_ref().and_then(|report| report.missing_assignment);
    let lost =
        worker.assignment.is_none() || (missing.is_some() && missing == worker.row.assignment);
    if lost {
        tracing::warn!(worker = %worker.row.name, "an assignment is missing, and is written again");
    }
    worker.assignment.as_ref().filter(|_| !lost).map(|keys| keys.len())
}

/// Swaps a member's assignment, unless another leader has done so since `version` was read.
async fn assign(
    client: &Client,
    id: MemberId,
    version: u64,
    keys: Assignment,
) -> StoreResult<Option<(MemberId, MemberRow, Assignment)>> {
    let digest = client.put_document(&keys).await?;
    let unchanged = MemberRow::is_live().equals("assignment_version", version);
    let change = Change::default().set("assignment", digest).increment("assignment_version");
    Ok(match client.write_repeatably(Kind::Members, &id.to_string(), &unchanged, &change).await? {
        Written::Applied(row) => row.decode().ok().map(|row| (id, row, keys)),
        Written::Refused(_) => None,
    })
}
