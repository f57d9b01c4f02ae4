//! The promises about permits, checked when a caller is given one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold::permit::{AcquireError, Permit};
use leasehold::store::Row;
use serde_json::Value;

use super::{Checker, Facts, text};
use crate::simulation::D;
use crate::simulation::network::Applied;
use crate::simulation::scheduler::ProcessId;

#[derive(Default)]
pub struct PoolFacts {
    // As callers see it.
    pub calls: BTreeMap<u64, CallFacts>,
    last_tokens: BTreeMap<u32, u64>,
    calls_made: u64,
    /// The sizes that an operator has asked for with overlap.
    pub overlapping_sizes: BTreeSet<u32>,

    // As the store has it.
    pub size: u32,
    is_resizing: bool,
    /// Claims, each with its member.
    queue: Vec<(String, String)>,
    /// The claim in each slot that names a holder.
    slots: BTreeMap<String, String>,
}

/// A call that is waiting, or whose caller still acts on its permit.
pub struct CallFacts {
    process: ProcessId,
    named: u32,
    pub permit: Option<Arc<Permit>>,
    /// The claims that were in the queue before the call was made.
    earlier: BTreeSet<String>,
    /// Every claim that has had a place or an id since then.
    rivals: BTreeSet<String>,
    /// Every size that the pool has had since then.
    sizes: BTreeSet<u32>,
    was_resized: bool,
    /// The pool has been resized with overlap since then.
    may_overlap: bool,
}

/// The claims of a pool's queue, or of a slot, each with its member.
pub fn claims_in(row: &Row) -> Vec<(String, String)> {
    let queue = row.0.get("queue").and_then(Value::as_array).into_iter().flatten();
    let places = queue.map(|waiter| (waiter.get("claim"), waiter.get("member")));
    let all = places.chain([(row.0.get("claim"), row.0.get("holder"))]);
    all.filter_map(|(claim, member)| text(claim).zip(text(member))).collect()
}

impl PoolFacts {
    /// Whether a resizing has good cause to keep the waiters waiting.
    pub fn awaits_holders(&self) -> bool {
        self.is_resizing && self.holders().any(|(call, _)| call.was_resized)
    }

    pub fn holders(&self) -> impl Iterator<Item = (&CallFacts, &Permit)> {
        let given = self.calls.values().filter_map(|call| Some((call, call.permit.as_deref()?)));
        given.filter(|(_, permit)| permit.is_held())
    }
}

impl Facts {
    pub(super) fn check_permits(&mut self) {
        let has_twins = |pool: &PoolFacts| {
            let mut ids = BTreeSet::new();
            !pool.holders().all(|(_, permit)| ids.insert(permit.id()))
        };
        let pool =
            self.pools.iter().find(|(_, pool)| has_twins(pool)).map(|(name, _)| name.clone());
        self.require(pool.is_none(), pool.as_deref(), || {
            "one holder: two hold one id at once".into()
        });
    }

    pub(super) fn pool_written(&mut self, write: &Applied) {
        let pool = self.pools.entry(write.key.clone()).or_default();
        let size = write.is("size").and_then(Value::as_u64).unwrap() as u32;
        let resized = self.operators.contains(&write.by) && size != pool.size;
        let overlaps = self.operators.contains(&write.by) && pool.overlapping_sizes.contains(&size);
        pool.is_resizing = write.is("resizing").is_some();
        (pool.size, pool.queue) = (size, claims_in(write.after.as_ref().unwrap()));
        for call in pool.calls.values_mut() {
            call.rivals.extend(pool.queue.iter().map(|(claim, _)| claim.clone()));
            call.sizes.insert(size);
            call.was_resized |= resized;
            call.may_overlap |= overlaps;
        }
    }

    pub(super) fn slot_written(&mut self, write: &Applied) {
        let pool = self.pools.get_mut(write.key.split_once('/').unwrap().0).unwrap();
        match claims_in(write.after.as_ref().unwrap()).pop() {
            Some((claim, _)) => {
                for call in pool.calls.values_mut() {
                    call.rivals.insert(claim.clone());
                }
                pool.slots.insert(write.key.clone(), claim)
            }
            None => pool.slots.remove(&write.key),
        };
    }
}

/// Tells the checker of one call for a permit, until it is dropped.
pub struct Call {
    checker: Checker,
    pool: String,
    number: u64,
}

impl Call {
    pub fn begin(checker: &Checker, process: ProcessId, pool_name: &str, named: u32) -> Self {
        let mut facts = checker.facts();
        let pool = facts.pools.entry(pool_name.into()).or_default();
        let earlier: BTreeSet<_> = pool.queue.iter().map(|(claim, _)| claim.clone()).collect();
        let rivals = earlier.iter().chain(pool.slots.values()).cloned().collect();
        let sizes = [pool.size].into();
        pool.calls_made += 1;
        let call = CallFacts {
            process,
            named,
            permit: None,
            earlier,
            rivals,
            sizes,
            was_resized: false,
            may_overlap: false,
        };
        pool.calls.insert(pool.calls_made, call);
        Self { checker: checker.clone(), pool: pool_name.into(), number: pool.calls_made }
    }

    pub fn granted(&self, permit: &Arc<Permit>) {
        let (facts, now) = (&mut *self.checker.facts(), self.checker.scheduler.now());
        let (id, size, token) = (permit.id(), permit.size(), permit.token().get());
        let pool = &facts.pools[&self.pool];
        let call = &pool.calls[&self.number];
        self.checker.journal.write(&facts.names[&call.process], Some(&self.pool), || {
            format!("is given id {id} of {size}, with token {token}")
        });

        let lingers = |other: &CallFacts| {
            other.permit.as_ref().is_some_and(|it| it.id() == id)
                && facts
                    .stalled_until
                    .get(&other.process)
                    .is_none_or(|it| it.saturating_add(D) < now)
        };
        let still_waits = |(claim, member): &&(String, String)| {
            call.earlier.contains(claim)
                && facts.live_members.contains(member)
                && !pool.slots.values().any(|served| served == claim)
        };
        let (holders, passed) =
            (pool.holders().count(), pool.queue.iter().filter(still_waits).count());
        let most = *call.sizes.last().unwrap() as usize;
        let agrees = |(other, theirs): (&CallFacts, &Permit)| {
            theirs.size() == size || other.may_overlap || call.may_overlap
        };
        let claims = [
            (
                !pool.calls.values().any(lingers),
                "one holder: an earlier holder has not had its margin",
            ),
            (pool.last_tokens.get(&id) < Some(&token), "fencing: the token does not rise"),
            (id < size && call.sizes.contains(&size), "size: the id is beyond the pool"),
            (size == call.named || call.was_resized, "size: it is not the one that was named"),
            (pool.holders().all(agrees), "size: ids are held under two sizes at once"),
            (holders < most, "size: there are more holders than ids"),
            (holders + passed < most, "first come, first served: an earlier waiter is left out"),
            ((id as usize) < call.rivals.len(), "lowest id: a lower one was free throughout"),
        ];
        for (holds, claim) in claims {
            facts.require(holds, Some(&self.pool), || claim.into());
        }
        let pool = facts.pools.get_mut(&self.pool).unwrap();
        pool.last_tokens.insert(id, token);
        pool.calls.get_mut(&self.number).unwrap().permit = Some(Arc::clone(permit));
    }

    pub fn refused(&self, error: &AcquireError) {
        let mut facts = self.checker.facts();
        let call = &facts.pools[&self.pool].calls[&self.number];
        let (is_fair, path) = match *error {
            AcquireError::SizeMismatch { named, actual, .. } => (
                named == call.named && actual != named && call.sizes.contains(&actual),
                "a claimant named another size",
            ),
            AcquireError::TimedOut { .. } => (true, "a call timed out"),
            AcquireError::Lapsed { .. } | AcquireError::Store(_) => (true, "a call met a fault"),
            _ => (false, "a call failed"),
        };
        self.checker.journal.count(path);
        facts.require(is_fair, Some(&self.pool), || format!("a call fails without cause: {error}"));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.checker.facts().pools.get_mut(&self.pool).unwrap().calls.remove(&self.number);
    }
}
