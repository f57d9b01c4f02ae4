//! Finds the descendants that have left their process group, as `timeout` and daemons do.
//!
//! The scanning process is a subreaper, so every descendant stays in its tree. Each subtree is
//! attributed to a child by the session or group of its top process, or else by that one's environment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rustix::process::{Pid, RawPid, getpid, test_kill_process};

use super::protocol::ChildId;

#[derive(Debug, Default, PartialEq)]
pub(super) struct ProcessScan {
    /// Each child's descendants outside its group.
    escaped: BTreeMap<ChildId, Vec<Pid>>,
    /// Orphans whose session and environment no longer identify a child.
    pub unowned: BTreeSet<RawPid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct ProcessInfo {
    pid: RawPid,
    parent: RawPid,
    group: RawPid,
    session: RawPid,
}

impl ProcessScan {
    /// Scans this process's descendants. The result is empty where there is no /proc, as on macOS.
    pub fn new(children: impl Iterator<Item = (ChildId, Pid)>) -> Self {
        let leaders = children.map(|(id, leader)| (leader.as_raw_pid(), id)).collect();
        let mut scan =
            Self::classify(&processes(), getpid().as_raw_pid(), &leaders, id_in_environment);
        // There is no use in waiting for another user's process, which cannot be signalled.
        for escaped in scan.escaped.values_mut() {
            escaped.retain(|&pid| test_kill_process(pid) != Err(rustix::io::Errno::PERM));
        }
        scan
    }

    pub fn escaped_from(&self, id: ChildId) -> &[Pid] {
        self.escaped.get(&id).map_or(&[], Vec::as_slice)
    }

    fn classify(
        processes: &[ProcessInfo],
        root: RawPid,
        leaders: &BTreeMap<RawPid, ChildId>,
        id_in_environment: impl Fn(RawPid) -> Option<ChildId>,
    ) -> Self {
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for process in processes {
            by_parent.entry(process.parent).or_default().push(process);
        }
        let mut scan = Self::default();
        for top in by_parent.remove(&root).unwrap_or_default() {
            let owner =
                (leaders.get(&top.session).or(leaders.get(&top.group)).copied()).or_else(|| {
                    id_in_environment(top.pid).filter(|id| leaders.values().any(|it| it == id))
                });
            let mut branch = vec![top];
            while let Some(process) = branch.pop() {
                branch.extend(by_parent.remove(&process.pid).unwrap_or_default());
                match owner {
                    _ if leaders.contains_key(&process.group) => {}
                    Some(id) => {
                        scan.escaped.entry(id).or_default().extend(Pid::from_raw(process.pid))
                    }
                    None => _ = scan.unowned.insert(process.pid),
                }
            }
        }
        scan
    }
}

/// Whether a signal has stopped it. Without /proc, as on macOS, it never seems so.
pub(super) fn is_stopped(pid: Pid) -> bool {
    let line = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
    fields_after_name(&line).and_then(|mut fields| fields.next()) == Some("T")
}

/// Zombies count too: one may have forked after its own entry was passed.
fn processes() -> Vec<ProcessInfo> {
    // A /proc that was mounted in another PID namespace gives these numbers to other processes.
    let own_entry = fs::read_link("/proc/self").unwrap_or_default();
    if own_entry.as_os_str() != std::process::id().to_string().as_str() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawPid>().ok());
    pids.filter_map(|pid| parse_stat(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)).collect()
}

/// The line is `pid (name) state parent group session …`, and the name can hold any bytes.
fn fields_after_name(line: &[u8]) -> Option<impl Iterator<Item = &str>> {
    Some(str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace())
}

fn parse_stat(pid: RawPid, line: &[u8]) -> Option<ProcessInfo> {
    let mut numbers = fields_after_name(line)?.skip(1).map(|field| field.parse().ok());
    let mut next = || numbers.next().flatten();
    Some(ProcessInfo { pid, parent: next()?, group: next()?, session: next()? })
}

fn id_in_environment(pid: RawPid) -> Option<ChildId> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    environment.split(|&byte| byte == 0).find_map(|variable| {
        let value = variable.strip_prefix(ChildId::VARIABLE.as_bytes())?.strip_prefix(b"=")?;
        str::from_utf8(value).ok()?.parse().ok().map(ChildId)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_fields_that_follow_it() {
        let process = parse_stat(9, b"9 (\xff) S 1 1 1) R 7 8 6 0 -1");
        assert_eq!(process, Some(ProcessInfo { pid: 9, parent: 7, group: 8, session: 6 }));
    }

    #[test]
    fn a_branch_belongs_to_the_session_or_the_mark_of_its_top() {
        let (a, b) = (ChildId(1), ChildId(2));
        let processes = [
            (10, 5, 10, 10),  // The child a,
            (11, 10, 10, 10), // one in its group,
            (12, 11, 12, 12), // and one in a new session.
            (21, 5, 21, 20),  // An orphan in the session of b.
            (30, 5, 30, 30),  // A daemon with the mark of b,
            (31, 30, 31, 31), // and its worker.
            (40, 5, 40, 40),  // A daemon without a mark.
            (50, 1, 50, 50),  // No descendant at all.
        ]
        .map(|(pid, parent, group, session)| ProcessInfo { pid, parent, group, session });
        let leaders = [(10, a), (20, b)].into();
        let scan = ProcessScan::classify(&processes, 5, &leaders, |pid| (pid == 30).then_some(b));
        let escaped =
            |id| scan.escaped_from(id).iter().map(|it| it.as_raw_pid()).collect::<Vec<_>>();
        assert_eq!((escaped(a), escaped(b)), (vec![12], vec![21, 30, 31]));
        assert_eq!(scan.unowned, [40].into());
    }
}
