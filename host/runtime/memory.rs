//! How much memory processes use, and how much more this one can have.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate};

use super::cgroup::{self, Cgroup, read};

/// The bytes left under the tightest limit: its control groups, `RLIMIT_DATA` or the machine.
/// Outside Linux this is `usize::MAX`.
pub(crate) fn available() -> usize {
    let membership = read(cgroup::MEMBERSHIP).unwrap_or_default();
    let in_groups = available_in_groups(Path::new(cgroup::MOUNT), &membership);
    let on_machine = kibibytes_in("/proc/meminfo", "MemAvailable:");
    let data_limit = getrlimit(Resource::Data).current.and_then(|it| usize::try_from(it).ok());
    let under_limit = data_limit.and_then(|limit| Some(limit.saturating_sub(data_size()?)));
    [in_groups, on_machine, under_limit].into_iter().flatten().min().unwrap_or(usize::MAX)
}

/// The bytes of this process that count against `RLIMIT_DATA` on Linux.
pub(crate) fn data_size() -> Option<usize> {
    kibibytes_in("/proc/self/status", "VmData:")
}

/// The bytes that a process has in RAM.
pub(crate) fn resident_size(pid: u32) -> Option<usize> {
    if cfg!(target_os = "linux") {
        // On Linux, sysinfo would raise this process's limit of open files.
        return kibibytes_in(&format!("/proc/{pid}/status"), "RssAnon:");
    }
    let (mut system, pid) = (sysinfo::System::new(), Pid::from_u32(pid));
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    system.process(pid)?.memory().try_into().ok()
}

/// The names of a version's files, and of the counters in `memory.stat` that the kernel reclaims.
struct CgroupFiles {
    limits: &'static [&'static str],
    usage: &'static str,
    reclaimable: &'static [&'static str],
}

const V1: CgroupFiles = CgroupFiles {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file", "total_inactive_file"],
};

/// Past `memory.high` the whole group is throttled, and its beats with it.
const V2: CgroupFiles = CgroupFiles {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

fn available_in_groups(mount: &Path, membership: &str) -> Option<usize> {
    let left = cgroup::groups(membership, "memory").into_iter().filter_map(|group| match group {
        Cgroup::V1(path) => available_in(&mount.join("memory").join(path), &V1),
        Cgroup::V2(path) => available_in(&mount.join(path), &V2),
    });
    left.min()?.try_into().ok()
}

fn available_in(group: &Path, names: &CgroupFiles) -> Option<u64> {
    let number = |file: &str| read(group.join(file))?.parse::<u64>().ok();
    let limit = names.limits.iter().filter_map(|file| number(file)).min();
    let limit = limit.filter(|limit| *limit < UNLIMITED)?;
    let stat = read(group.join("memory.stat")).unwrap_or_default();
    let reclaimable = names.reclaimable.iter().filter_map(|name| field(&stat, name)).sum();
    Some(limit.saturating_sub(number(names.usage)?.saturating_sub(reclaimable)))
}

fn kibibytes_in(file: &str, name: &str) -> Option<usize> {
    field(&read(file)?, name)?.saturating_mul(1024).try_into().ok()
}

/// The number on the line whose first word is `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == name)?;
        words.next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)], membership: &str) -> Option<usize> {
        available_in_groups(cgroup::mount_with(files).path(), membership)
    }

    #[test]
    fn the_group_with_the_least_memory_left_counts() {
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/app/memory.max", "500\n"),
            ("pod/app/memory.current", "100\n"),
        ];
        assert_eq!(available_with(&files, "0::/pod/app\n"), Some(100));
    }

    #[test]
    fn the_page_cache_is_available_and_memory_past_the_throttle_is_not() {
        let files = [
            ("memory.max", "max\n"),
            ("memory.high", "1000\n"),
            ("memory.current", "990\n"),
            ("memory.stat", "anon 300\nfile 680\nshmem 80\ninactive_file 400\nactive_file 200\n"),
        ];
        assert_eq!(available_with(&files, "0::/\n"), Some(610));
    }

    #[test]
    fn a_version_1_container_has_its_memory_limit_at_the_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "700\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(available_with(&files, "4:memory:/docker/abc\n0::/\n"), Some(500));
    }

    #[test]
    fn a_group_without_a_memory_limit_does_not_count() {
        let files = [
            ("memory.max", "max\n"),
            ("memory.current", "1\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.usage_in_bytes", "1\n"),
        ];
        assert_eq!(available_with(&files, "4:memory:/\n0::/\n"), None);
    }
}
