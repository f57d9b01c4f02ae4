//! No lease row holds a time, so each observer times the counters by its own clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::rows::Lock;
use super::timers::Intervals;
use super::{LeaseRecord, table::Scan};
use crate::names::{Key, WorkerName};
use crate::runtime::Instant;

/// For how many lease durations after a move the throughput in a row is not believed.
const WARM_UP: u32 = 3;

#[derive(Default)]
pub(super) struct LeaseObservations(BTreeMap<Key, LeaseObservation>);

#[derive(Clone)]
pub(super) struct LeaseObservation {
    counter: u64,
    pub holder: Option<WorkerName>,
    /// When the scan ended that first showed this counter. `None` if it was free when first seen.
    moved_at: Option<Instant>,
    pub held_since: Instant,
    /// This holder has been seen to raise the counter, so it knows of the lease.
    pub renewed: bool,
    /// The lease was seen to come to this holder.
    arrived: bool,
    handoff_since: Option<Instant>,
    /// Bytes a second, when the lease was last at rest.
    pub load: Option<f64>,
}

impl LeaseObservations {
    /// `now` must be read after the scan's last reply, so that no lease seems older than it is.
    pub fn observe(&mut self, scan: &Scan, now: Instant) {
        self.0.retain(|key, _| scan.leases.contains_key(key));
        scan.leases.values().for_each(|lease| self.note(lease, now));
    }

    fn note(&mut self, lease: &LeaseRecord, now: Instant) {
        let known =
            self.0.entry(lease.key.clone()).or_insert_with(|| LeaseObservation::first(lease, now));
        if known.holder != lease.holder {
            known.arrive(lease, now);
        } else if known.counter != lease.counter {
            known.renewed |= lease.counter > known.counter;
            (known.counter, known.moved_at) = (lease.counter, Some(now));
        }
        known.handoff_since = lease.successor.as_ref().map(|_| known.handoff_since.unwrap_or(now));
    }

    /// Java's recorder restarts at a third of the stored throughput. A policy that believed it
    /// would see each receiver as idle, and send it more.
    pub fn update_loads(&mut self, scan: &Scan, now: Instant, intervals: Intervals) {
        for lease in scan.leases.values() {
            let Some(known) = self.0.get_mut(&lease.key) else { continue };
            let is_warm = now.since(known.held_since) >= intervals.lease() * WARM_UP;
            if lease.successor.is_none() && (is_warm || !known.arrived) {
                known.load = lease.bytes_a_second();
            }
        }
    }

    /// For a leader's own assignment, which is not a renewal even if the holder stays the same.
    pub fn restart(&mut self, lease: &LeaseRecord, now: Instant) {
        if let Some(known) = self.0.get_mut(&lease.key) {
            known.arrive(lease, now);
        }
    }

    pub fn get(&self, key: &Key) -> Option<&LeaseObservation> {
        self.0.get(key)
    }

    /// The scan's leases. It must be the one last observed.
    pub fn of<'a>(
        &'a self,
        scan: &'a Scan,
    ) -> impl Iterator<Item = (&'a LeaseRecord, &'a LeaseObservation)> {
        scan.leases.values().filter_map(|lease| Some((lease, self.0.get(&lease.key)?)))
    }
}

impl LeaseObservation {
    fn first(lease: &LeaseRecord, now: Instant) -> Self {
        Self {
            counter: lease.counter,
            holder: lease.holder.clone(),
            moved_at: lease.holder.as_ref().map(|_| now),
            held_since: now,
            renewed: false,
            arrived: false,
            handoff_since: None,
            load: lease.bytes_a_second(),
        }
    }

    fn arrive(&mut self, lease: &LeaseRecord, now: Instant) {
        let load = self.load;
        *self = Self { moved_at: Some(now), arrived: true, load, ..Self::first(lease, now) };
    }

    pub fn still_for(&self, now: Instant) -> Duration {
        self.moved_at.map_or(Duration::MAX, |at| now.since(at))
    }

    /// As a leader judges it. A Java worker adopts a lease by reading it, and may already be at
    /// work before its first renewal, so one that has not renewed yet is given longer.
    pub fn has_expired(&self, now: Instant, intervals: Intervals) -> bool {
        let patience = if self.renewed { intervals.lease() } else { intervals.pickup() };
        self.holder.is_some() && self.still_for(now) > patience
    }

    /// As people are shown it: no lease depends on this, so only a known newcomer is given longer.
    pub fn has_stopped(&self, now: Instant, intervals: Intervals) -> bool {
        self.has_expired(now, intervals)
            || (self.holder.is_some() && !self.arrived && self.still_for(now) > intervals.lease())
    }

    pub fn awaits_pickup(&self) -> bool {
        self.holder.is_some() && self.arrived && !self.renewed
    }

    pub fn last_renewal(&self) -> Option<Instant> {
        self.moved_at.filter(|_| self.renewed)
    }

    pub fn is_stuck_in_handoff(&self, now: Instant, intervals: Intervals) -> bool {
        self.handoff_since.is_some_and(|since| now.since(since) > intervals.stuck_handoff())
    }
}

/// The leader's lock, and since when its version has stood still.
#[derive(Default)]
pub(super) struct LockObservation(Option<(Lock, Instant)>);

impl LockObservation {
    pub fn observe(&mut self, lock: Option<Lock>, now: Instant) {
        if lock.as_ref() != self.lock() {
            self.0 = lock.map(|lock| (lock, now));
        }
    }

    pub fn lock(&self) -> Option<&Lock> {
        self.0.as_ref().map(|(lock, _)| lock)
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.0.as_ref().is_some_and(|(lock, since)| now.since(*since) > lock.trusted_for())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kcl::{Position, Shard, Timers};

    #[test]
    fn a_lease_that_has_moved_keeps_its_load_until_the_new_holder_has_measured_it() {
        let (mut observations, key) = (LeaseObservations::default(), Key::new("a").unwrap());
        let intervals = Timers::default().check().unwrap();
        for (second, holder, stored_kib, believed_kib) in [
            (0, "first", 6.0, 6.0),
            (2, "first", 9.0, 9.0),
            (4, "second", 3.0, 9.0),
            (20, "third", 1.0, 9.0),
            (49, "third", 7.0, 9.0),
            (50, "third", 8.0, 8.0),
        ] {
            let lease = LeaseRecord {
                key: key.clone(),
                shard: Shard::new("a"),
                children: Vec::new(),
                counter: second,
                holder: holder.parse().ok(),
                successor: None,
                switches: 0,
                checkpoint: Position::Latest,
                latest_at: None,
                health: None,
                handoff_id: None,
                pending: None,
                throughput: Some(stored_kib),
            };
            let scan = Scan { leases: [(key.clone(), lease)].into(), ..Scan::default() };
            let now = Instant(Duration::from_secs(second));
            observations.observe(&scan, now);
            observations.update_loads(&scan, now, intervals);
            assert_eq!(
                observations.get(&key).unwrap().load,
                Some(believed_kib * 1024.0),
                "{second}"
            );
        }
    }
}
