//! What the handlers record of themselves. It owes nothing to the fleet's opinion.

use std::time::Duration;

use crate::machines::now;

pub struct Register {
    /// For each lease, the worker that runs it, or else when it last stopped in good order.
    leases: Vec<Result<usize, Option<Duration>>>,
    /// For each worker, how many it runs; `None` once it is dead.
    counts: Vec<Option<usize>>,
    running: usize,
    pub last_start: Duration,
    /// From each stop until the next start.
    pub gaps: Vec<Duration>,
    pub overlaps: usize,
}

impl Register {
    pub fn new(leases: usize) -> Self {
        let (counts, last_start, gaps) = Default::default();
        Self { leases: vec![Err(None); leases], counts, running: 0, last_start, gaps, overlaps: 0 }
    }

    pub fn hire(&mut self) -> usize {
        self.counts.push(Some(0));
        self.counts.len() - 1
    }

    pub fn started(&mut self, lease: usize, worker: usize) {
        match std::mem::replace(&mut self.leases[lease], Ok(worker)) {
            Ok(_) => self.overlaps += 1,
            Err(stopped) => {
                self.running += 1;
                self.gaps.extend(stopped.map(|at| now().saturating_sub(at)));
            }
        }
        self.counts[worker] = self.counts[worker].map(|count| count + 1);
        self.last_start = self.last_start.max(now());
    }

    pub fn stopped(&mut self, lease: usize, worker: usize) {
        self.counts[worker] = self.counts[worker].map(|count| count - 1);
        if self.leases[lease] == Ok(worker) {
            self.leases[lease] = Err(Some(now()));
            self.running -= 1;
        }
    }

    pub fn died(&mut self, worker: usize) {
        for lease in self.leases.iter_mut().filter(|lease| **lease == Ok(worker)) {
            *lease = Err(None);
            self.running -= 1;
        }
        self.counts[worker] = None;
    }

    pub fn all_run(&self) -> bool {
        self.running == self.leases.len()
    }

    /// Whether all run, in counts that differ by at most 1.
    pub fn is_even(&self) -> bool {
        let counts = || self.counts.iter().flatten();
        self.all_run() && counts().max().copied() <= counts().min().map(|fewest| fewest + 1)
    }
}
