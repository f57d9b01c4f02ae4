//! The safety promises, checked against what handlers saw and what the store applied.
//! It never asks a coordinator for its opinion.

mod permits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leasehold::Lease;
use leasehold::store::Kind;
use serde_json::Value;

pub use self::permits::{Call, PoolFacts, claims_in};
use super::journal::Journal;
use super::kcl::KclFacts;
use super::machine::START_DATE;
use super::network::Applied;
use super::scheduler::{ProcessId, Scheduler};
use super::work::Faults;

#[derive(Clone)]
pub struct Checker {
    pub scheduler: Scheduler,
    pub journal: Journal,
    facts: Arc<Mutex<Facts>>,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub key: Option<String>,
    pub claim: String,
}

/// A handler whose future exists.
pub struct Running {
    pub process: ProcessId,
    pub lease: Lease,
}

#[derive(Default)]
pub struct Facts {
    pub names: BTreeMap<ProcessId, String>,
    pub operators: BTreeSet<ProcessId>,
    pub caps: BTreeMap<ProcessId, usize>,
    /// Until when each process was, or will be, held up.
    pub stalled_until: BTreeMap<ProcessId, Duration>,
    pub running: BTreeMap<String, Vec<Running>>,
    pub leader: Option<ProcessId>,
    pub writes: Writes,
    pub pools: BTreeMap<String, PoolFacts>,
    pub kcl: KclFacts,
    pub faults: Faults,
    /// Those whose protocol thread stays stuck after the storm.
    pub stuck: BTreeSet<ProcessId>,
    /// Those that have crashed, and have no descendant left.
    pub gone: BTreeSet<ProcessId>,
    /// The keys that have had two handlers at once, which alone can have two holders.
    pub shared: BTreeSet<String>,
    /// When the store last went back in time.
    went_back_at: Option<Duration>,
    /// Until then, holders may not have noticed that it did.
    overlap_until: Duration,
    /// Those that have a row, and have not ended.
    live_members: BTreeSet<String>,
    member_processes: BTreeMap<String, ProcessId>,
    keys: BTreeMap<String, KeyFacts>,
    violation: Option<Violation>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Writes {
    pub beats: u64,
    /// Takes, releases, assignments, joins, endings and changes of leader.
    pub unrest: u64,
    pub reports: u64,
    pub refused: u64,
}

#[derive(Default)]
struct KeyFacts {
    takes: BTreeMap<u64, Take>,
    last_started: u64,
    stored: BTreeSet<Progress>,
    /// No checkpoint up to this one may be written any more.
    high_water: Progress,
    has_been_done: bool,
    was_collected: bool,
}

struct Take {
    member: String,
    by: ProcessId,
    checkpoint: Option<String>,
    open: bool,
    parents: Vec<String>,
}

/// A checkpoint: the token that it was made under, and how many items are done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Progress(pub u64, pub u64);

impl Progress {
    pub fn parse(text: &str) -> Option<Self> {
        let (token, done) = text.split_once(':')?;
        Some(Self(token.parse().ok()?, done.parse().ok()?))
    }
}

fn text(value: Option<&Value>) -> Option<String> {
    value?.as_str().map(Into::into)
}

fn is_set(value: Option<&Value>) -> bool {
    value == Some(&Value::Bool(true))
}

impl Facts {
    pub fn require(&mut self, holds: bool, key: Option<&str>, claim: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { key: key.map(Into::into), claim: claim() });
        }
    }

    pub fn holders(&self, key: &str) -> impl Iterator<Item = &Running> {
        self.running.get(key).into_iter().flatten().filter(|it| it.lease.is_held())
    }

    fn all_holders(&self) -> impl Iterator<Item = &Running> {
        self.running.values().flatten().filter(|it| it.lease.is_held())
    }
}

impl Checker {
    pub fn new(scheduler: &Scheduler, journal: &Journal) -> Self {
        Self { scheduler: scheduler.clone(), journal: journal.clone(), facts: Arc::default() }
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    /// Runs after every step. A frozen process counts too: its clock goes on.
    pub fn check(&self) -> Result<(), Violation> {
        let mut facts = self.facts();
        let twice = facts.shared.iter().find(|key| facts.holders(key).count() > 1).cloned();
        let excused = self.scheduler.now() < facts.overlap_until;
        facts.require(twice.is_none() || excused, twice.as_deref(), || {
            "one holder: two hold it at once".into()
        });
        facts.check_permits();
        facts.violation.clone().map_or(Ok(()), Err)
    }

    pub fn store_went_back(&self, overlap: Duration) {
        let (facts, now) = (&mut *self.facts(), self.scheduler.now());
        self.journal.count("the store went back in time");
        (facts.went_back_at, facts.overlap_until) = (Some(now), now + overlap);
        facts.keys.values_mut().for_each(|key| key.high_water = Progress::default());
    }

    pub fn handler_started(&self, process: ProcessId, lease: &Lease) {
        let (facts, now) = (&mut *self.facts(), self.scheduler.now());
        let (key, token) = (lease.key().as_str(), lease.token().get());
        let checkpoint = lease.last_checkpoint().map(|it| it.to_string());
        self.journal.write(&facts.names[&process], Some(key), || {
            format!("a handler starts with token {token} from {checkpoint:?}")
        });

        let was_free_to_stop =
            |it: &&Running| facts.stalled_until.get(&it.process).is_none_or(|&until| until < now);
        let lingering = facts.running.get(key).into_iter().flatten().find(was_free_to_stop);
        let lingering = lingering.map(|it| it.lease.token());
        let held_here = facts.all_holders().filter(|it| it.process == process).count();
        let is_done = |parent: &String| facts.keys.get(parent).is_some_and(|it| it.has_been_done);
        let known = &facts.keys[key];
        let take = known.takes.get(&token).filter(|take| take.by == process);
        let excused = now < facts.overlap_until;
        let claims = [
            (
                lingering.is_none() || excused,
                "one holder: it starts while an earlier handler still runs",
            ),
            (
                token > known.last_started || (excused && token != known.last_started),
                "fencing: an earlier handler had this token, or a higher",
            ),
            (take.is_some(), "fencing: the store gave this process no such token"),
            (
                take.is_none_or(|it| it.checkpoint == checkpoint),
                "checkpoints: it does not start from the stored one",
            ),
            (take.is_none_or(|it| it.open), "it runs although it was paused, finished or removed"),
            (
                take.is_none_or(|it| it.parents.iter().all(is_done)),
                "it runs before its parent is done",
            ),
            (
                facts.caps.get(&process).is_none_or(|&cap| held_here < cap),
                "its worker is over its cap",
            ),
        ];
        for (holds, claim) in claims {
            facts.require(holds, Some(key), || claim.into());
        }
        facts.keys.get_mut(key).unwrap().last_started = token;
        let running = facts.running.entry(key.into()).or_default();
        running.push(Running { process, lease: lease.clone() });
        facts.shared.extend((running.len() > 1).then(|| key.to_owned()));
    }

    pub fn handler_ended(&self, process: ProcessId, lease: &Lease) {
        let mut facts = self.facts();
        let token = lease.token();
        self.journal.write(&facts.names[&process], Some(lease.key()), || {
            format!("the handler with token {token} ends")
        });
        let running = facts.running.get_mut(lease.key().as_str()).unwrap();
        running.retain(|it| (it.process, it.lease.token()) != (process, token));
    }

    pub fn checkpoint_acknowledged(&self, key: &str, progress: Progress) {
        let mut facts = self.facts();
        facts.faults.failures.remove(key);
        let stored = facts.keys[key].stored.contains(&progress);
        facts.require(stored, Some(key), || {
            format!("checkpoints: {progress:?} was acknowledged, not stored")
        });
    }

    pub fn assignment_arrived(&self, from: ProcessId) {
        if self.facts().leader != Some(from) {
            self.journal.count("a deposed leader wrote an assignment");
        }
    }

    pub fn refused(&self) {
        self.facts().writes.refused += 1;
    }

    pub fn applied(&self, write: &Applied) {
        let facts = &mut *self.facts();
        if !write.is_beat()
            && matches!(
                write.kind,
                Kind::Leases | Kind::Members | Kind::Control | Kind::Pools | Kind::Permits
            )
        {
            let key = (write.kind == Kind::Leases).then_some(write.key.as_str());
            self.journal.write(&facts.names[&write.by], key, || describe(write));
        }
        match write.kind {
            Kind::Leases => self.lease_written(facts, write),
            Kind::Members => self.member_written(facts, write),
            // An operator sets the format of this row, and does not lead by that.
            Kind::Control if write.key == "leader" && !write.keeps_the_version() => {
                facts.writes.unrest += 1;
                facts.leader = write.is("holder").map(|_| write.by);
            }
            Kind::Pools => facts.pool_written(write),
            Kind::Permits => facts.slot_written(write),
            Kind::Blobs => facts.writes.reports += u64::from(write.after.is_some()),
            _ => {}
        }
    }

    fn member_written(&self, facts: &mut Facts, write: &Applied) {
        if write.is_beat() {
            facts.writes.beats += 1;
        }
        match write.after.is_some() && !is_set(write.is("ended")) {
            true => facts.live_members.insert(write.key.clone()),
            false => facts.live_members.remove(&write.key),
        };
        let process = *facts.member_processes.entry(write.key.clone()).or_insert(write.by);
        let is_true = !is_set(write.is("proven_dead")) || facts.gone.contains(&process);
        facts.require(is_true, None, || {
            "one holder: a death is proven that has not happened".into()
        });
        let ends = is_set(write.is("ended")) && !is_set(write.was("ended"));
        facts.writes.unrest += u64::from(write.is_assignment() || write.before.is_none() || ends);
        if ends && self.scheduler.now() >= facts.overlap_until {
            let is_its = |it: &&Running| {
                facts.keys[it.lease.key().as_str()].takes[&it.lease.token().get()].member
                    == write.key
            };
            let key = facts.all_holders().find(is_its).map(|it| it.lease.key().to_string());
            facts.require(key.is_none(), key.as_deref(), || {
                "one holder: its member is ended while it holds".into()
            });
        }
    }

    fn lease_written(&self, facts: &mut Facts, write: &Applied) {
        let key = Some(write.key.as_str());
        let by_operator = facts.operators.contains(&write.by);
        let still_held = facts.holders(&write.key).next().is_some()
            && self.scheduler.now() >= facts.overlap_until;
        // A token that was chosen before the store went back cannot know of those that were lost.
        let taken_at = write.is("taken_at_ms").and_then(Value::as_u64).map(Duration::from_millis);
        let sent_before_loss =
            facts.went_back_at.is_some_and(|at| taken_at <= Some(START_DATE + at));
        facts.writes.unrest += u64::from(write.is_take() || write.is_release());
        let known = facts.keys.entry(write.key.clone()).or_default();
        let removed = is_set(write.is("deleted")) && write.before.is_some();
        known.has_been_done |= is_set(write.is("finished")) || removed;
        let token = write.is("token").and_then(Value::as_u64).unwrap_or_default();
        let highest = known.takes.keys().last().copied().unwrap_or_default();
        let revived = write.before.is_some() && write.changed(Kind::Leases, "incarnation");

        let (holds, claim) = if write.after.is_none() {
            known.was_collected = highest > 0;
            (is_set(write.was("deleted")), "checkpoints: a row that is no tombstone is deleted")
        } else if write.is_take() {
            if std::mem::take(&mut known.was_collected) {
                self.journal.count("a collected key was made and taken again");
            }
            known.takes.insert(token, take_from(write));
            known.high_water = Progress(token, 0);
            (token > highest || sent_before_loss, "fencing: the token does not rise")
        } else if revived || (by_operator && write.is_checkpoint()) {
            self.journal.count(match revived {
                true if token == 0 => "a key was made",
                true => "a tombstone was revived",
                false => "a lease was rewound",
            });
            known.high_water = Progress(token, u64::MAX);
            (
                revived || (is_set(write.was("paused")) && !still_held),
                "checkpoints: a running lease is rewound",
            )
        } else if write.is_checkpoint() {
            let progress = text(write.is("checkpoint"))
                .and_then(|it| Progress::parse(&it))
                .unwrap_or_default();
            known.stored.insert(progress);
            let earlier = std::mem::replace(&mut known.high_water, progress);
            (progress > earlier && progress.0 == token, "checkpoints: an old one overtakes a newer")
        } else {
            return;
        };
        facts.require(holds, key, || claim.into());
    }
}

fn take_from(write: &Applied) -> Take {
    let parents = write.is("parents").and_then(Value::as_array).into_iter().flatten();
    Take {
        member: text(write.is("holder")).unwrap_or_default(),
        by: write.by,
        checkpoint: text(write.is("checkpoint")),
        open: !["paused", "finished", "deleted"].iter().any(|flag| is_set(write.is(flag))),
        parents: parents.filter_map(|parent| text(Some(parent))).collect(),
    }
}

fn describe(write: &Applied) -> String {
    let row = format!("{:?} {}", write.kind, write.key);
    let (Some(before), Some(after)) = (&write.before, &write.after) else {
        return format!("{} {row}", if write.after.is_some() { "creates" } else { "deletes" });
    };
    let names: BTreeSet<_> = before.0.keys().chain(after.0.keys()).collect();
    let changed = names
        .into_iter()
        .filter(|name| write.was(name) != write.is(name) && !name.ends_with("_ms"));
    let changes = changed
        .map(|name| format!(" {name}={:.40}", write.is(name).unwrap_or(&Value::Null).to_string()));
    format!("writes {row}:{}", changes.collect::<String>())
}
