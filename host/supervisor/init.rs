//! Acts as init when this is process 1 of a container.
//!
//! That process must reap every orphan, which would take from the libraries here the exit statuses
//! of their own children. So it does nothing else, and runs the command in a copy of itself.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{Pid, WaitOptions, getpid, wait};

use super::{Signals, exit_code, kernel, own_binary};
use crate::{Cause, Error, Result};

pub(crate) fn is_needed() -> bool {
    getpid().is_init()
}

pub(crate) async fn run() -> Result<ExitCode> {
    let (mut stops, mut exits) = (Signals::to_stop()?, Signals::catch([libc::SIGCHLD])?);
    let mut others = Signals::to_forward();
    let copy = start_copy()
        .map_err(|error| Error::System(Cause::of("cannot start the worker's process", error)))?;
    loop {
        tokio::select! {
            signal = stops.next() => drop(kernel::signals::send(copy, signal)),
            signal = others.next() => drop(kernel::signals::send(copy, signal)),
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
    let mut command = own_binary::command()?;
    command.args(std::env::args_os().skip(1));
    // Otherwise it would get a Ctrl-C twice: from the terminal, and from here.
    kernel::start_in_own_session(&mut command);
    Ok(Pid::from_child(&command.spawn()?))
}
