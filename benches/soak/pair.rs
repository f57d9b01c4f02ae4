//! Two workers of one application: one that lives on, and one that is replaced again and again.

use std::process::Command;

use rustix::process::Signal;

use crate::support::process::Process;

pub struct Pair {
    /// It is never killed, so that what it leaks can add up.
    pub elder: Process,
    mortal: Process,
    replaced: u32,
}

impl Pair {
    pub fn start(mut command: impl FnMut() -> Command) -> Self {
        let [elder, mortal] = [(); 2].map(|()| Process::start(&mut command()));
        Self { elder, mortal, replaced: 0 }
    }

    /// By turns with a kill and with a shutdown.
    pub fn replace_the_mortal(&mut self, mut command: Command) {
        self.replaced += 1;
        self.mortal.signal(if self.replaced.is_multiple_of(2) {
            Signal::TERM
        } else {
            Signal::KILL
        });
        self.mortal.exit_code();
        self.mortal = Process::start(&mut command);
    }
}
