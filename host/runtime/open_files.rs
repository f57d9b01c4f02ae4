//! How many files a process has open, against its limit.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

const DESCRIPTORS: &str = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };

/// Sockets and pipes count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenFiles {
    /// How many are open.
    pub count: u64,
    /// How many may be.
    pub limit: u64,
}

impl OpenFiles {
    /// `None` if there is no limit, or they cannot be listed.
    pub(crate) fn of_this_process() -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current?;
        let count = match std::fs::read_dir(DESCRIPTORS) {
            Ok(entries) => entries.count() as u64,
            Err(error) if is_at_the_limit(&error) => limit,
            Err(_) => return None,
        };
        Some(Self { count, limit })
    }
}

fn is_at_the_limit(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}
