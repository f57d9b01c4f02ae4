//! What docs/kcl.md promises among Leasehold's own workers, checked against what handlers saw and
//! what the tables received.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold::Lease;
use leasehold::unstable::kcl::Item;

use super::client::TableCall;
use super::tables::{
    CHECKPOINT_OWNER, COUNTER, LEASES, LOCK, OWNER, Tables, count, holder, is_finished, strings,
};
use crate::simulation::D;
use crate::simulation::checker::{Checker, Facts, Progress, Running};
use crate::simulation::scheduler::ProcessId;

#[derive(Default)]
pub struct KclFacts {
    pub shards: BTreeMap<String, ShardFacts>,
    /// How often a process of ours has taken the lock.
    pub elections: u64,
    /// Until then, a Java leader may be acting.
    pub java_acts_until: Duration,
    leaders: BTreeMap<ProcessId, LeaderFacts>,
    /// The latest election whose winner has sent an assignment.
    acting: u64,
}

#[derive(Default)]
pub struct ShardFacts {
    pub parents: Vec<String>,
    pub is_finished: bool,
    pub last_acknowledged_at: Duration,
    last_token: u64,
    checkpoints: BTreeSet<Progress>,
}

#[derive(Clone, Copy, Default)]
struct LeaderFacts {
    election: u64,
    /// When it sent its last write of the lock that was applied.
    heartbeat_sent: Duration,
}

impl KclFacts {
    pub fn parents_have_finished(&self, key: &str) -> bool {
        self.shards[key].parents.iter().all(|parent| self.shards[parent].is_finished)
    }
}

impl Checker {
    pub fn kcl_handler_started(&self, process: ProcessId, lease: &Lease) {
        let (facts, now) = (&mut *self.facts(), self.scheduler.now());
        let (key, token) = (lease.key().as_str(), lease.token().get());
        let checkpoint = lease.last_checkpoint().and_then(|it| Progress::parse(&it));
        self.journal.write(&facts.names[&process], Some(key), || {
            format!("a handler starts with token {token} from {checkpoint:?}")
        });
        let was_stalled =
            |it: &Running| facts.stalled_until.get(&it.process).is_some_and(|&until| until >= now);
        let shard = &facts.kcl.shards[key];
        if !shard.parents.is_empty() {
            self.journal.count("a child shard ran");
        }
        let claims = [
            (
                facts.running.get(key).into_iter().flatten().all(was_stalled),
                "one holder: it starts while an earlier handler still runs",
            ),
            (token > shard.last_token, "fencing: an earlier handler had this token, or a higher"),
            (
                checkpoint.as_ref() == shard.checkpoints.last(),
                "checkpoints: it does not start from the stored one",
            ),
            (!shard.is_finished, "it runs although it has finished"),
            (facts.kcl.parents_have_finished(key), "it runs before its parents have finished"),
        ];
        require_all(facts, Some(key), claims);
        facts.kcl.shards.get_mut(key).unwrap().last_token = token;
        let running = facts.running.entry(key.into()).or_default();
        running.push(Running { process, lease: lease.clone() });
        facts.shared.extend((running.len() > 1).then(|| key.to_owned()));
    }

    pub fn kcl_checkpoint_acknowledged(&self, key: &str, progress: Progress) {
        let facts = &mut *self.facts();
        let shard = facts.kcl.shards.get_mut(key).unwrap();
        shard.last_acknowledged_at = self.scheduler.now();
        let is_stored = shard.checkpoints.contains(&progress);
        facts.require(is_stored, Some(key), || {
            format!("checkpoints: {progress:?} was acknowledged, not stored")
        });
    }

    /// The lock does not fence writes to leases, so a leader is judged by when it sends them.
    pub fn kcl_call_sent(&self, call: &TableCall) {
        let facts = &mut *self.facts();
        if !call.is_assignment() || facts.operators.contains(&call.by) {
            return;
        }
        let leader = facts.kcl.leaders.get(&call.by).copied().unwrap_or_default();
        // Its clock may be 1% slow.
        let term = (D * 7 / 8).div_f64(0.99);
        let claims = [
            (leader.election > 0, "one leader: it assigns without the lock"),
            (leader.election >= facts.kcl.acting, "one leader: it assigns after its successor has"),
            (call.at <= leader.heartbeat_sent + term, "one leader: it assigns after its term"),
            (call.at >= facts.kcl.java_acts_until, "one leader: it assigns while Java may"),
        ];
        require_all(facts, None, claims);
        facts.kcl.acting = leader.election;
        if facts.kcl.java_acts_until > Duration::ZERO {
            self.journal.count("a leader acted after a Java leader");
        }
    }

    pub fn kcl_call_applied(&self, call: &TableCall, before: Option<&Item>, tables: &Tables) {
        let (facts, after) = (&mut *self.facts(), tables.get(&call.table, &call.key));
        if call.key == LOCK {
            self.lock_written(facts, call, before);
        } else if let Some(after) = after.filter(|it| it.has(COUNTER)) {
            self.journal.write(&facts.names[&call.by], Some(&call.key), || {
                let [owner, giver] = [OWNER, CHECKPOINT_OWNER].map(|name| after.text(name));
                let (counter, checkpoint) = (count(after, COUNTER), checkpoint_of(after));
                let sent = call.at;
                format!("writes {counter} {owner:?} from {giver:?} {checkpoint:?}, sent {sent:.3?}")
            });
            match before {
                Some(before) => self.kcl_lease_changed(facts, call, before, after, tables),
                None => {
                    let parents = strings(after, "parentShardId").to_vec();
                    let shard = ShardFacts { parents, ..ShardFacts::default() };
                    facts.kcl.shards.insert(call.key.clone(), shard);
                }
            }
        }
    }

    fn lock_written(&self, facts: &mut Facts, call: &TableCall, before: Option<&Item>) {
        let name = &facts.names[&call.by];
        if call.changes("ownerName") {
            self.journal.write(name, None, || "takes the lock".into());
            if before.is_some() {
                self.journal.count("the lock was taken from its holder");
            }
            facts.kcl.elections += 1;
            facts.kcl.leaders.entry(call.by).or_default().election = facts.kcl.elections;
            facts.leader = Some(call.by);
        }
        facts.require(facts.leader == Some(call.by), None, || {
            "one leader: it renews or deletes another's lock".into()
        });
        let leader = facts.kcl.leaders.entry(call.by).or_default();
        leader.heartbeat_sent = leader.heartbeat_sent.max(call.at);
    }

    fn kcl_lease_changed(
        &self,
        facts: &mut Facts,
        call: &TableCall,
        before: &Item,
        after: &Item,
        tables: &Tables,
    ) {
        let is_held = facts.holders(&call.key).next().is_some();
        let has_moved = holder(before) != holder(after);
        let (was, is) = (checkpoint_of(before), checkpoint_of(after));
        let shard = facts.kcl.shards.get_mut(&call.key).unwrap();
        shard.is_finished = is_finished(after);
        shard.checkpoints.extend(is);
        let has_lease = |child: &String| tables.get(LEASES, child).is_some();
        let claims = [
            (
                count(after, COUNTER) >= count(before, COUNTER) + u64::from(has_moved),
                "fencing: the counter falls, or does not rise with a change of holder",
            ),
            // Only a thief waits. After any other change, the next handler may start at once.
            (
                !(has_moved && is_held) || call.is_take() || is_finished(after),
                "one holder: it is freed or given away while it is held",
            ),
            (
                is_finished(after) || (is >= was && !is_finished(before)),
                "checkpoints: an old one overtakes a newer",
            ),
            (
                is == was || is.is_none_or(|it| it.0 == shard.last_token),
                "checkpoints: one is stored under an old token",
            ),
            (
                strings(after, "childShardIds").iter().all(has_lease),
                "it finishes before its children have leases",
            ),
        ];
        require_all(facts, Some(&call.key), claims);

        let ends_handoff = has_moved && before.has(CHECKPOINT_OWNER);
        let is_assignment = call.is_assignment();
        for (happened, path) in [
            (has_moved && is_held && call.is_take(), "a running lease was stolen"),
            (has_moved && is_assignment && before.has(OWNER), "a leader reassigned a lease"),
            (ends_handoff && !is_assignment && !call.is_take(), "a holder completed a handoff"),
            (ends_handoff && is_assignment && !call.changes(OWNER), "a leader forced a handoff"),
            (is_assignment && facts.leader != Some(call.by), "a former leader's write landed"),
            (self.scheduler.now() > call.at + D / 4, "a write landed after its timeout"),
        ] {
            if happened {
                self.journal.count(path);
            }
        }
    }
}

fn require_all<const N: usize>(facts: &mut Facts, key: Option<&str>, claims: [(bool, &str); N]) {
    for (holds, claim) in claims {
        facts.require(holds, key, || claim.into());
    }
}

/// `None` for a sentinel.
fn checkpoint_of(lease: &Item) -> Option<Progress> {
    let token = lease.text("checkpoint")?.parse().ok()?;
    Some(Progress(token, count(lease, "checkpointSubSequenceNumber")))
}
