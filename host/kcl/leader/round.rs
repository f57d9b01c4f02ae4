//! One term as leader: a round each scan interval, which reads the fleet and moves leases.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Candidate;
use super::plan::{Step, steps};
use crate::Result;
use crate::fleet::leader::{Advisor, Policies};
use crate::history::{Event, EventItem, EventKind, Scribe};
use crate::kcl::Written;
use crate::kcl::books::Bulletin;
use crate::kcl::outlook::Outlook;
use crate::kcl::pass::Passes;
use crate::kcl::rows::Regime;
use crate::member::Validity;
use crate::names::WorkerName;
use crate::policy::Sandbox;
use crate::runtime::Instant;
use crate::store::FAN_OUT;

/// As in KCL.
const STALE_WORKER: Duration = Duration::from_secs(24 * 3600);
/// Stale rows are looked for once in this many lease durations.
const SWEEP: u32 = 30;

pub(super) struct Rounds<'a> {
    candidate: &'a Candidate,
    regime: Regime,
    outlook: Outlook,
    policies: Policies,
    advisor: Advisor,
    scribe: Scribe,
    bookkeeping: Passes,
    next_sweep: Instant,
    /// Each worker of the last round, with whether it had lapsed. `None` before the first.
    met: Option<BTreeSet<(WorkerName, bool)>>,
}

impl<'a> Rounds<'a> {
    /// Fails if it could not lead, so that the lock stays with one who can.
    pub async fn prepare(candidate: &'a Candidate, regime: Regime) -> Result<Self> {
        let Candidate { env, intervals, books, table, .. } = candidate;
        let mut outlook = Outlook::new(*intervals, env.now());
        books.choose_first_policy().await?;
        books.read(&mut outlook.directions).await?;
        outlook.absorb(table.survey(regime).await?, env.now(), env.wall_ms());
        let mut policies = Policies::new(books.client.clone(), Sandbox::shared(), intervals.timing);
        policies.follow(&outlook.directions.settings);
        Ok(Self {
            candidate,
            regime,
            outlook,
            policies,
            advisor: Advisor::new(env.clone(), intervals.timing),
            scribe: Scribe::new(books.client.clone(), intervals.lease()),
            bookkeeping: Passes::of("bookkeeping"),
            next_sweep: env.now(),
            met: None,
        })
    }

    /// Reads and decides. If our own store does not answer in time, the last directions stand.
    pub async fn plan(&mut self, waiting: bool) -> Result<Vec<Step>> {
        let Candidate { env, table, intervals, cap, .. } = self.candidate;
        env.within(intervals.timing.call_timeout(), self.keep_books(waiting)).await;
        self.outlook.absorb(table.survey(self.regime).await?, env.now(), env.wall_ms());
        self.policies.follow(&self.outlook.directions.settings);
        if waiting {
            return Ok(Vec::new());
        }
        let mut board = self.outlook.board(*cap, |sighting| !sighting.renewed);
        self.advisor.advise(&mut board, &mut self.policies).await;
        let balance = board.resulting_balance();
        let ratio = balance.load_ratio.or(balance.count_ratio);
        ratio.into_iter().for_each(|ratio| self.scribe.sample_balance(ratio));
        Ok(steps(&self.outlook, &board))
    }

    async fn keep_books(&mut self, waiting: bool) {
        let Candidate { books, holder, keeper, .. } = self.candidate;
        let (policy, warnings) =
            (self.advisor.health(), crate::kcl::shards::warnings(keeper.as_ref()));
        let bulletin = Bulletin { holder: holder.clone(), waiting, policy, warnings };
        let (spent, directions) = (self.outlook.spent_requests(), &mut self.outlook.directions);
        let pass = async {
            for (key, row) in directions.leases.iter_mut().filter(|(key, _)| spent.contains(key)) {
                books.clear_move_request(key, row).await?;
            }
            books.read(directions).await?;
            if directions.bulletin.as_ref() != Some(&bulletin) {
                books.post(&bulletin).await?;
            }
            Ok(())
        };
        // A failure has been recorded, and the next round tries again.
        let _ = self.bookkeeping.run(pass).await;
    }

    /// Sends nothing once the lock has lapsed. It fails if there were writes and none was answered.
    pub async fn act(&mut self, steps: Vec<Step>, lock: &Validity) -> Result<()> {
        let Candidate { env, table, .. } = self.candidate;
        let writes = steps.into_iter().map(|step| async move {
            let written = match lock.is_valid() {
                true => table.write(&step.key, step.write.clone()).await?,
                false => Written::Refused(None),
            };
            Ok((step, written))
        });
        let writes: Vec<_> = writes.collect();
        let outcomes: Vec<Result<_>> =
            stream::iter(writes).buffer_unordered(FAN_OUT).collect().await;
        if let (Some(Err(error)), true) = (outcomes.first(), outcomes.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut moves = Vec::new();
        for (step, written) in outcomes.into_iter().flatten() {
            if let Written::Applied(row) = written {
                if step.is_immediate {
                    self.outlook.sightings.restart(&row, env.now());
                }
                moves.push((step.reason, step.item));
            }
        }
        let mut news = self.comings_and_goings();
        news.extend(self.scribe.moves(moves.into_iter()));
        self.scribe.record(news);
        self.delete_stale_workers(lock).await
    }

    fn comings_and_goings(&mut self) -> Vec<Event> {
        let event =
            |kind, name: &str| Event::new(self.outlook.now_ms, kind, vec![EventItem::of(name)]);
        let workers = self.outlook.workers.iter();
        let present: BTreeSet<_> =
            workers.map(|(name, it)| (name.clone(), it.has_lapsed())).collect();
        let news = match &self.met {
            None => vec![event(EventKind::Elected, &self.candidate.holder)],
            Some(met) => (present.difference(met))
                .map(|(name, lapsed)| {
                    event(if *lapsed { EventKind::Died } else { EventKind::Joined }, name)
                })
                .collect(),
        };
        self.met = Some(present);
        news
    }

    async fn delete_stale_workers(&mut self, lock: &Validity) -> Result<()> {
        let Outlook { survey, now, now_ms, intervals, .. } = &self.outlook;
        if *now < self.next_sweep {
            return Ok(());
        }
        let stale = survey.workers.values().filter(|row| row.age(*now_ms) > STALE_WORKER);
        let stale: Vec<_> = stale.take(FAN_OUT + 1).collect();
        // A few a round, so that a great many hold up no failover.
        if stale.len() <= FAN_OUT {
            self.next_sweep = *now + intervals.lease() * SWEEP;
        }
        for row in stale {
            if lock.is_valid() {
                let table = &self.candidate.table;
                table.delete_worker(self.regime.layout, &row.name, row.is_unchanged()).await?;
            }
        }
        Ok(())
    }
}
