//! The memory that the process has left, shared among the calls that run at once.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const MIB: usize = 1024 * 1024;
/// What calls and loaded code leave for the worker.
const RESERVE: usize = 16 * MIB;

pub(super) struct MemoryBudget {
    available: Box<dyn Fn() -> usize + Send + Sync>,
    /// What running calls may use. The system does not count it until they touch it.
    reserved: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(available: impl Fn() -> usize + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { available: Box::new(available), reserved: AtomicUsize::new(0) })
    }

    pub fn available(&self) -> usize {
        (self.available)()
    }

    /// What policies may still take.
    pub fn spare(&self) -> usize {
        self.available().saturating_sub(RESERVE)
    }

    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: Arc::clone(self), spare: self.spare(), bytes: 0 }
    }
}

/// One call's share, which is returned when this is dropped.
pub(super) struct Reservation {
    budget: Arc<MemoryBudget>,
    /// What was spare when the call began.
    spare: usize,
    bytes: usize,
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> wasmtime::Result<()> {
        let fitting = |all: usize| all.checked_add(bytes).filter(|all| *all <= self.spare);
        if let Err(all) = self.budget.reserved.try_update(Relaxed, Relaxed, fitting) {
            let left = self.spare.saturating_sub(all - self.bytes) / MIB;
            wasmtime::bail!(
                "it needs more than the {left} MiB left under this process's memory limit"
            );
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_run_at_once_share_what_is_spare() {
        let budget = MemoryBudget::new(|| RESERVE + 100 * MIB);
        let (mut first, mut second) = (budget.reservation(), budget.reservation());
        first.grow(70 * MIB).unwrap();
        assert!(second.grow(31 * MIB).unwrap_err().to_string().contains("the 30 MiB left"));
        drop(first);
        second.grow(100 * MIB).unwrap();
    }
}
