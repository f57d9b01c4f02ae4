//! Decides what to do after a lease's command exits.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use super::protocol::ChildExit;

/// What it means when the command exits with 0 by itself.
#[derive(Clone, Copy)]
pub(crate) enum Schedule {
    /// A fault: it should have run until it was asked to stop.
    Continuous,
    /// This round is done. The period counts from one start to the next.
    Every(Duration),
    /// The lease is finished.
    Once,
}

#[derive(Debug, PartialEq)]
pub(super) enum AfterExit {
    Release,
    Finish,
    Repeat(Duration),
    /// The text is the lease's "why".
    Fail(String),
}

impl Schedule {
    pub(super) fn after(self, exit: ChildExit, asked_to_stop: bool) -> AfterExit {
        let status = exit.status();
        let done = status.success() && !exit.interrupted;
        let stopped_cleanly = status.success() || status.signal() == Some(Signal::TERM.as_raw());
        let fail = |remark| AfterExit::Fail(format!("the command ended with {status}{remark}"));
        match self {
            Self::Once if done => AfterExit::Finish,
            _ if asked_to_stop && stopped_cleanly => AfterExit::Release,
            _ if asked_to_stop => fail(""),
            _ if exit.interrupted => fail(", because the watchdog heard of no renewal in time"),
            Self::Every(period) if done => AfterExit::Repeat(period),
            _ if done => fail(" without being asked to; if it should, add --every or --once"),
            _ => fail(""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn exit(code: i32, interrupted: bool) -> ChildExit {
        ChildExit { wait_status: code << 8, interrupted }
    }

    #[test]
    fn only_a_success_that_no_signal_prompted_finishes_a_lease() {
        assert_eq!(Schedule::Once.after(exit(0, false), false), AfterExit::Finish);
        assert_eq!(Schedule::Once.after(exit(0, false), true), AfterExit::Finish);
        assert_eq!(Schedule::Once.after(exit(0, true), true), AfterExit::Release);
        assert!(matches!(Schedule::Once.after(exit(0, true), false), AfterExit::Fail(_)));
        assert!(matches!(Schedule::Once.after(exit(1, false), false), AfterExit::Fail(_)));
    }

    #[test]
    fn only_a_success_on_a_lease_that_stays_is_repeated() {
        let period = Duration::from_secs(60);
        let every = Schedule::Every(period);
        assert_eq!(every.after(exit(0, false), false), AfterExit::Repeat(period));
        assert_eq!(every.after(exit(0, false), true), AfterExit::Release);
        let failure = AfterExit::Fail("the command ended with exit status: 3".into());
        assert_eq!(every.after(exit(3, false), false), failure);
    }
}
