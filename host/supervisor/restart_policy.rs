//! Decides what to do after a lease's command exits.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::protocol::ChildExit;

/// What it means when the command exits with 0 by itself.
#[derive(Clone, Copy)]
pub(crate) enum RestartPolicy {
    /// A fault: it should have run until it was asked to stop.
    Continuous,
    /// The lease is finished.
    Once,
}

#[derive(Debug, PartialEq)]
pub(super) enum AfterExit {
    Release,
    Finish,
    /// The text is the lease's "why".
    Fail(String),
}

impl RestartPolicy {
    pub(super) fn after(self, exit: ChildExit, asked_to_stop: bool) -> AfterExit {
        let status = exit.status();
        let done = exit.is_done();
        let stopped_cleanly = status.success() || status.signal() == Some(Signal::TERM.as_raw());
        let fail = |remark| AfterExit::Fail(format!("the command ended with {status}{remark}"));
        match self {
            Self::Once if done => AfterExit::Finish,
            _ if asked_to_stop && stopped_cleanly => AfterExit::Release,
            _ if asked_to_stop => fail(""),
            _ if exit.interrupted => fail(", because the watchdog heard of no renewal in time"),
            _ if done => {
                fail(" without being asked to; if it should, add --every, --cron or --once")
            }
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
        assert_eq!(RestartPolicy::Once.after(exit(0, false), false), AfterExit::Finish);
        assert_eq!(RestartPolicy::Once.after(exit(0, false), true), AfterExit::Finish);
        assert_eq!(RestartPolicy::Once.after(exit(0, true), true), AfterExit::Release);
        assert!(matches!(RestartPolicy::Once.after(exit(0, true), false), AfterExit::Fail(_)));
        assert!(matches!(RestartPolicy::Once.after(exit(1, false), false), AfterExit::Fail(_)));
    }
}
