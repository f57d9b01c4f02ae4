//! Remembering which components could not be compiled, so that they are not tried again and again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::PolicyFailure;
use crate::store::Digest;

const KEPT: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Refusal {
    pub failure: PolicyFailure,
    permanent: bool,
}

impl Refusal {
    /// The component is at fault, so another try would end the same way.
    pub fn permanent(cause: impl AsRef<str>) -> Self {
        Self { failure: PolicyFailure::new(cause), permanent: true }
    }

    /// The state of the machine may be at fault.
    pub fn temporary(cause: impl AsRef<str>) -> Self {
        Self { failure: PolicyFailure::new(cause), permanent: false }
    }
}

/// Newest first.
#[derive(Default)]
pub(super) struct Refusals(VecDeque<Entry>);

struct Entry {
    digest: Digest,
    refusal: Refusal,
    at: Instant,
    backoff: Duration,
}

impl Refusals {
    /// `None` if the component may be tried.
    pub fn get(&self, digest: Digest, now: Instant) -> Option<PolicyFailure> {
        let entry = self.0.iter().find(|entry| entry.digest == digest)?;
        let stands = entry.refusal.permanent || now < entry.at + entry.backoff;
        stands.then(|| entry.refusal.failure.clone())
    }

    pub fn insert(&mut self, digest: Digest, refusal: Refusal, now: Instant) {
        let earlier = self.0.iter().position(|entry| entry.digest == digest);
        let earlier = earlier.and_then(|at| self.0.remove(at));
        let backoff = earlier.map_or(FIRST_BACKOFF, |it| LONGEST_BACKOFF.min(it.backoff * 2));
        self.0.push_front(Entry { digest, refusal, at: now, backoff });
        self.0.truncate(KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_refusal_stands_twice_as_long_each_time_up_to_an_hour() {
        let (mut refusals, digest, mut now) =
            (Refusals::default(), Digest::of(b""), Instant::now());
        for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
            refusals.insert(digest, Refusal::temporary("busy"), now);
            now += Duration::from_mins(minutes);
            assert!(refusals.get(digest, now - Duration::from_secs(1)).is_some());
            assert_eq!(refusals.get(digest, now), None);
        }
    }

    #[test]
    fn a_permanent_refusal_stands() {
        let (mut refusals, digest, now) = (Refusals::default(), Digest::of(b""), Instant::now());
        refusals.insert(digest, Refusal::permanent("costly"), now);
        assert!(refusals.get(digest, now + LONGEST_BACKOFF * 100).is_some());
        assert_eq!(refusals.get(Digest::of(b"another"), now), None);
    }
}
