//! Caching the failures of compilations, so that they are not retried at once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::PolicyFailure;
use crate::store::Digest;

const KEPT: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct CompileError {
    pub failure: PolicyFailure,
    permanent: bool,
}

impl CompileError {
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
pub(super) struct FailureCache(VecDeque<CachedFailure>);

struct CachedFailure {
    digest: Digest,
    error: CompileError,
    at: Instant,
    backoff: Duration,
}

impl FailureCache {
    /// `None` if the component may be tried.
    pub fn get(&self, digest: Digest, now: Instant) -> Option<PolicyFailure> {
        let entry = self.0.iter().find(|entry| entry.digest == digest)?;
        let is_valid = entry.error.permanent || now < entry.at + entry.backoff;
        is_valid.then(|| entry.error.failure.clone())
    }

    pub fn insert(&mut self, digest: Digest, error: CompileError, now: Instant) {
        let earlier = self.0.iter().position(|entry| entry.digest == digest);
        let earlier = earlier.and_then(|at| self.0.remove(at));
        let backoff = earlier.map_or(FIRST_BACKOFF, |it| LONGEST_BACKOFF.min(it.backoff * 2));
        self.0.push_front(CachedFailure { digest, error, at: now, backoff });
        self.0.truncate(KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_failure_is_cached_twice_as_long_each_time_up_to_an_hour() {
        let (mut failures, digest, mut now) =
            (FailureCache::default(), Digest::of(b""), Instant::now());
        for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
            failures.insert(digest, CompileError::temporary("busy"), now);
            now += Duration::from_mins(minutes);
            assert!(failures.get(digest, now - Duration::from_secs(1)).is_some());
            assert_eq!(failures.get(digest, now), None);
        }
    }

    #[test]
    fn a_permanent_failure_is_cached_for_ever() {
        let (mut failures, digest, now) =
            (FailureCache::default(), Digest::of(b""), Instant::now());
        failures.insert(digest, CompileError::permanent("costly"), now);
        assert!(failures.get(digest, now + LONGEST_BACKOFF * 100).is_some());
        assert_eq!(failures.get(Digest::of(b"another"), now), None);
    }
}
