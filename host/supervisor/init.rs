//! Being process 1 of a container.
//!
//! That process must reap every orphan, which would rob the libraries here of the exit statuses of
//! their own children. So it does nothing else, and leaves the work to a second copy of itself.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::{Signals, exit_code, kernel};
use crate::{Error, Result};

pub(crate) fn is_needed() -> bool {
    getpid().is_init()
}

pub(crate) async fn run() -> Result<ExitCode> {
    let (mut stops, mut exits) = (Signals::to_stop()?, Signals::catch([Signal::CHILD])?);
    let copy = start_copy()
        .map_err(|error| Error::System(format!("cannot start the worker's process: {error}")))?;
    loop {
        tokio::select! {
            signal = stops.next() => {
                let _ = kill_process(copy, signal);
            }
            _ = exits.next() => {}
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == copy {
                return Ok(exit_code(ExitStatus::from_raw(status.as_raw())));
            }
        }
    }
}

fn start_copy() -> std::io::Result<Pid> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    // Otherwise it would get a Ctrl-C twice: from the terminal, and from here.
    kernel::start_in_own_session(&mut command);
    Ok(Pid::from_child(&command.spawn()?))
}
