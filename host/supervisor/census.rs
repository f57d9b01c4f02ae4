//! Finding the descendants that have left their process group, as `timeout` and daemons do.
//!
//! Whoever takes a census adopts orphans, so nothing that a child starts can leave its tree. It
//! remains to tell whose each branch is: by the session of its top, or else by its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rustix::process::{Pid, RawPid, getpid, test_kill_process};

use super::orders::ChildId;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Census {
    /// Each child's descendants outside its group.
    leavers: BTreeMap<ChildId, Vec<Pid>>,
    /// Orphans that have left their session and shed their environment, so they could be anyone's.
    pub strays: BTreeSet<RawPid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Process {
    pid: RawPid,
    parent: RawPid,
    group: RawPid,
    session: RawPid,
}

impl Census {
    /// Of the processes below this one. It is empty where there is no /proc, as on macOS.
    pub fn take(children: impl Iterator<Item = (ChildId, Pid)>) -> Self {
        let leaders = children.map(|(id, leader)| (leader.as_raw_pid(), id)).collect();
        let mut census = Self::sort(&processes(), getpid().as_raw_pid(), &leaders, marked_id);
        // There is no use in waiting for another user's process, which cannot be signalled.
        for leavers in census.leavers.values_mut() {
            leavers.retain(|&pid| test_kill_process(pid) != Err(rustix::io::Errno::PERM));
        }
        census
    }

    pub fn leavers_of(&self, id: ChildId) -> &[Pid] {
        self.leavers.get(&id).map_or(&[], Vec::as_slice)
    }

    fn sort(
        processes: &[Process],
        root: RawPid,
        leaders: &BTreeMap<RawPid, ChildId>,
        marked_id: impl Fn(RawPid) -> Option<ChildId>,
    ) -> Self {
        let mut offspring = BTreeMap::<_, Vec<_>>::new();
        processes.iter().for_each(|it| offspring.entry(it.parent).or_default().push(it));
        let mut census = Self::default();
        for top in offspring.remove(&root).unwrap_or_default() {
            let owner = (leaders.get(&top.session).copied())
                .or_else(|| marked_id(top.pid).filter(|id| leaders.values().any(|it| it == id)));
            let mut branch = vec![top];
            while let Some(process) = branch.pop() {
                branch.extend(offspring.remove(&process.pid).unwrap_or_default());
                match owner {
                    _ if leaders.contains_key(&process.group) => {}
                    Some(id) => {
                        census.leavers.entry(id).or_default().extend(Pid::from_raw(process.pid))
                    }
                    None => _ = census.strays.insert(process.pid),
                }
            }
        }
        census
    }
}

/// Zombies count too: one may have forked after its own entry was passed.
fn processes() -> Vec<Process> {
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
fn parse_stat(pid: RawPid, line: &[u8]) -> Option<Process> {
    let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut numbers = after_name.split_whitespace().skip(1).map(|field| field.parse().ok());
    let mut next = || numbers.next().flatten();
    Some(Process { pid, parent: next()?, group: next()?, session: next()? })
}

fn marked_id(pid: RawPid) -> Option<ChildId> {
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
        assert_eq!(process, Some(Process { pid: 9, parent: 7, group: 8, session: 6 }));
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
        .map(|(pid, parent, group, session)| Process { pid, parent, group, session });
        let leaders = [(10, a), (20, b)].into();
        let census = Census::sort(&processes, 5, &leaders, |pid| (pid == 30).then_some(b));
        let leavers =
            |id| census.leavers_of(id).iter().map(|it| it.as_raw_pid()).collect::<Vec<_>>();
        assert_eq!((leavers(a), leavers(b)), (vec![12], vec![21, 30, 31]));
        assert_eq!(census.strays, [40].into());
    }
}
