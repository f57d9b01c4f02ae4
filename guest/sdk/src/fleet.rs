//! A make-believe fleet, for testing a policy natively.

use std::ops::{Deref, DerefMut};

use crate::{Decision, Label, Lease, Metric, Snapshot, Worker};

/// When nothing changes, the host calls a policy once in this many lease durations.
const ROUND: u64 = 3;
const MAX_STATE_BYTES: usize = 1 << 20;

/// A [`Snapshot`] that can be built up, and to which decisions can be applied.
///
/// It dereferences to the snapshot, so a test can read or set any field. Moves complete at once.
#[derive(Clone, Debug)]
pub struct Fleet {
    snapshot: Snapshot,
    workers_added: usize,
}

impl Fleet {
    /// A fleet of equal workers, with no leases.
    pub fn with_workers(count: usize) -> Self {
        let mut fleet = Self {
            snapshot: Snapshot {
                workers: Vec::new(),
                leases: Vec::new(),
                label_sets: vec![Vec::new()],
                lease_metrics: Vec::new(),
                labels: Vec::new(),
                settings: "{}".into(),
                seed: 0,
                now_ms: 0,
                budget: 0,
                state: Vec::new(),
            },
            workers_added: 0,
        };
        for _ in 0..count {
            fleet.add_worker();
        }
        fleet
    }

    /// Adds a worker of capacity 1, with no cap, at the end of the list.
    pub fn add_worker(&mut self) -> &mut Worker {
        let name = format!("worker-{}", self.workers_added);
        self.workers_added += 1;
        self.workers.push_mut(Worker {
            id: name.clone(),
            name,
            labels: Vec::new(),
            capacity: 1.0,
            max_leases: u32::MAX,
            metrics: Vec::new(),
            age_ms: 0,
        })
    }

    /// Removes a worker. Its leases lose their holder, and later workers move up one index.
    pub fn remove_worker(&mut self, worker: usize) {
        self.workers.remove(worker);
        for lease in &mut self.leases {
            match lease.holder {
                Some(holder) if holder as usize == worker => {
                    lease.holder = None;
                    lease.movable = true;
                }
                Some(holder) if holder as usize > worker => lease.holder = Some(holder - 1),
                _ => {}
            }
        }
    }

    /// Adds leases with no load or labels, and sets the budget to the host's default.
    pub fn add_leases(&mut self, count: usize, holder: Option<usize>) -> &mut [Lease] {
        let first = self.leases.len();
        self.leases.extend((first..first + count).map(|index| Lease {
            key: format!("lease-{index:07}"),
            label_set: 0,
            load: None,
            holder: holder.map(|holder| holder as u32),
            held_ms: 0,
            movable: true,
        }));
        self.budget = (self.leases.len() as u32 / 10).clamp(32, 2_000);
        &mut self.leases[first..]
    }

    /// Adds leases that carry the given labels.
    pub fn add_labelled_leases(
        &mut self,
        count: usize,
        holder: Option<usize>,
        labels: &[(&str, &str)],
    ) -> &mut [Lease] {
        let labels: Vec<_> = labels.iter().map(|(name, value)| label(name, value)).collect();
        let known = self.label_sets.iter().position(|set| *set == labels);
        let set = known.unwrap_or_else(|| {
            self.label_sets.push(labels);
            self.label_sets.len() - 1
        });
        let leases = self.add_leases(count, holder);
        for lease in &mut *leases {
            lease.label_set = set as u32;
        }
        leases
    }

    /// Makes a label required.
    pub fn require(&mut self, name: &str) {
        self.labels.push(label("required-label", name));
    }

    /// Changes the lease duration, which is 10 s at first.
    pub fn set_lease_duration_ms(&mut self, ms: u64) {
        self.labels.retain(|label| label.name != "lease-duration-ms");
        self.labels.push(label("lease-duration-ms", &ms.to_string()));
    }

    /// Lets time pass: the clock, and the age of every worker, reading and holding.
    pub fn advance(&mut self, ms: u64) {
        self.now_ms += ms;
        for worker in &mut self.workers {
            worker.age_ms += ms;
            for metric in &mut worker.metrics {
                metric.age_ms += ms;
            }
        }
        for lease in &mut self.leases {
            lease.held_ms += ms;
        }
    }

    /// Carries out a decision, or changes nothing and names the first rule that it breaks.
    ///
    /// This is stricter than the host, which drops the offending move and makes the rest.
    pub fn apply(&mut self, decision: &Decision) -> Result<(), String> {
        self.check(decision)?;
        for step in &decision.moves {
            let lease = &mut self.leases[step.lease as usize];
            lease.holder = Some(step.to);
            lease.held_ms = 0;
        }
        self.state.clone_from(&decision.state);
        Ok(())
    }

    /// One round: calls the policy, applies its decision and lets three lease durations pass.
    ///
    /// # Panics
    /// If the policy fails or breaks a rule.
    #[track_caller]
    pub fn step<S, R: Into<Result<Decision, String>>>(
        &mut self,
        plan: impl FnOnce(&Snapshot, &S) -> R,
        settings: &S,
    ) -> Decision {
        let decision = plan(self, settings).into().expect("the policy failed");
        self.apply(&decision).expect("the policy broke a rule");
        self.advance(ROUND * self.lease_duration_ms());
        self.seed = self.seed.wrapping_add(1);
        decision
    }

    fn check(&self, decision: &Decision) -> Result<(), String> {
        if decision.state.len() > MAX_STATE_BYTES {
            return Err("the state is larger than 1 MiB".into());
        }
        let mut counts = self.counts();
        let mut moved = vec![false; self.leases.len()];
        let mut budget = self.budget;
        for step in &decision.moves {
            let (index, to) = (step.lease as usize, step.to as usize);
            let broken = |rule| Err(format!("lease {index} to worker {to}: {rule}"));
            let (Some(lease), Some(worker)) = (self.leases.get(index), self.workers.get(to)) else {
                return broken("no such lease or worker");
            };
            if step.reason as usize >= decision.reasons.len() {
                return broken("no such reason");
            } else if !lease.movable {
                return broken("the lease is not movable");
            } else if std::mem::replace(&mut moved[index], true) {
                return broken("the lease is moved twice");
            } else if lease.holder == Some(step.to) {
                return broken("the lease is there already");
            } else if !self.may_run(lease, worker) {
                return broken("the worker lacks a label that the lease requires");
            } else if counts[to] >= worker.max_leases as usize {
                return broken("the worker is full");
            }
            if let Some(holder) = self.holder(lease) {
                if budget == 0 {
                    return broken("the budget is spent");
                }
                budget -= 1;
                counts[holder] -= 1;
            }
            counts[to] += 1;
        }
        Ok(())
    }
}

impl Deref for Fleet {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Snapshot {
        &mut self.snapshot
    }
}

impl Worker {
    /// Sets a label.
    pub fn set_label(&mut self, name: &str, value: &str) -> &mut Self {
        self.labels.retain(|label| label.name != name);
        self.labels.push(label(name, value));
        self
    }

    /// Reports a fresh reading of a metric.
    pub fn set_metric(&mut self, name: &str, value: f64) -> &mut Self {
        self.metrics.retain(|metric| metric.name != name);
        self.metrics.push(Metric { name: name.into(), value, age_ms: 0 });
        self
    }
}

fn label(name: &str, value: &str) -> Label {
    Label { name: name.into(), value: value.into() }
}
