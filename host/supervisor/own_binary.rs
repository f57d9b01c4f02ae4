//! Starts another process of this program, even if its file has been replaced or deleted.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::kernel;

/// The new process must call [`prepare_signals`](super::prepare_signals), as every service does.
pub(crate) fn command() -> io::Result<Command> {
    let mut command = Command::new(kernel::own_executable()?);
    command.arg0(std::env::args_os().next().unwrap_or_default());
    kernel::signals::start_with_signals_blocked(&mut command);
    Ok(command)
}

/// Linux names a process after the path that was run, so `ps` would show each of these as `exe`.
pub(crate) fn restore_name() {
    const NAME: &str = "/proc/self/comm";
    let program = std::env::args_os().next().unwrap_or_default();
    if let Some(name) = Path::new(&program).file_name()
        && std::fs::read(NAME).is_ok_and(|name| name == b"exe\n")
    {
        let _ = std::fs::write(NAME, name.as_encoded_bytes());
    }
}
