//! Taking no more leases near the limit of open files, where handlers and the store would fail.

use std::sync::Arc;

use super::Membership;
use crate::names::WorkerName;
use crate::runtime::{Instant, OpenFiles};

/// How many files a handler that has yet to start is assumed to open.
const FILES_PER_LEASE: u64 = 4;

pub(crate) type FileGauge = Arc<dyn Fn() -> OpenFiles + Send + Sync>;

/// How many takes may start before the files are counted again. Without it, one batch of takes
/// could pass the limit before any of its handlers had opened a file.
#[derive(Default)]
pub(super) struct FileBudget {
    takes: u64,
    until: Option<Instant>,
}

impl FileBudget {
    pub fn is_spent(&self, now: Instant) -> bool {
        self.takes == 0 && self.until.is_some_and(|until| now < until)
    }

    /// `holdings` counts those whose handlers have yet to start too.
    pub fn admit_take(&mut self, membership: &Membership, holdings: usize) -> bool {
        let now = membership.client.env.now();
        if self.until.is_none_or(|until| now >= until) {
            let Some(files) = count_files(membership) else { return true };
            let state = membership.state();
            let starting = holdings.saturating_sub(state.leases().count()) as u64;
            let room = if state.file_shortage.is_some() { 0 } else { spare(files) };
            self.takes = room.div_ceil(FILES_PER_LEASE).saturating_sub(starting);
            self.until = Some(now + membership.member.timing.fast_poll());
        }
        let is_admitted = self.takes > 0;
        self.takes = self.takes.saturating_sub(1);
        is_admitted
    }
}

/// Counts the files of the process that is nearest to its limit, and notes whether they are short.
pub(super) fn count_files(membership: &Membership) -> Option<OpenFiles> {
    let other = membership.config.file_gauge.as_ref().map(|gauge| gauge());
    let files =
        membership.client.env.open_files().into_iter().chain(other).min_by_key(|&it| spare(it))?;
    let was_short = membership.state().file_shortage.is_some();
    let OpenFiles { count, limit } = files;
    match (was_short, is_short(files, was_short)) {
        (false, true) => {
            membership.state().file_shortage = Some(files);
            tracing::warn!(
                count,
                limit,
                "near the limit of open files, so no more leases are taken; raise `ulimit -n`"
            );
        }
        (true, false) => {
            membership.state().file_shortage = None;
            tracing::info!(
                count,
                limit,
                "open files are no longer short, so leases are taken again"
            );
        }
        _ => {}
    }
    Some(files)
}

/// The last eighth is kept for the store, and for the handlers that run.
fn spare(files: OpenFiles) -> u64 {
    (files.limit - files.limit / 8).saturating_sub(files.count)
}

/// A shortage lasts until a quarter is free, so that it does not come and go with each file.
fn is_short(files: OpenFiles, was_short: bool) -> bool {
    spare(files) <= if was_short { files.limit / 8 } else { 0 }
}

pub(super) fn warning(worker: &WorkerName, files: OpenFiles) -> String {
    format!(
        "{worker} is near its limit of {} open files, and takes no more leases; raise `ulimit -n`, \
         or add a worker",
        files.limit
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_begins_at_seven_eighths_and_ends_below_three_quarters() {
        let at = |count, was_short| is_short(OpenFiles { count, limit: 800 }, was_short);
        assert_eq!([at(699, false), at(700, false), at(900, false)], [false, true, true]);
        assert_eq!([at(699, true), at(600, true), at(599, true)], [true, true, false]);
    }
}
