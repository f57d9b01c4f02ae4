//! CPU use as a share of what the worker may use: its ECS task's limit, its container's, or else
//! the machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::Instant;
use super::cgroup::{self, Cgroup, read};
use super::system::machine_now;

#[derive(Default)]
pub(super) struct CpuMeter {
    container: Option<(Instant, CpuQuota)>,
    machine: Option<sysinfo::System>,
    /// A hash that names what the last sample measured.
    pub scope: Option<u32>,
}

impl CpuMeter {
    /// The percentage in use since the last sample. The first sample only starts the count.
    pub fn sample(&mut self) -> Option<f64> {
        #[cfg(feature = "fleet")]
        if let Some(task) = super::ecs::task_cpu() {
            self.scope = Some(task.scope);
            return task.percent;
        }
        let groups = read(cgroup::MEMBERSHIP).unwrap_or_default();
        let quota = tightest_quota(Path::new(cgroup::MOUNT), &groups);
        let machine = read("/proc/sys/kernel/random/boot_id").or_else(sysinfo::System::host_name);
        let group = quota.map(|quota| quota.group);
        self.scope = machine.map(|it| crc32fast::hash(format!("{it} {group:?}").as_bytes()));
        let Some(quota) = quota else { return self.sample_machine() };
        let now = machine_now();
        let (then, earlier) = self.container.replace((now, quota))?;
        quota.percent_since(earlier, now.since(then))
    }

    fn sample_machine(&mut self) -> Option<f64> {
        let counting = self.machine.is_some();
        let machine = self.machine.get_or_insert_with(sysinfo::System::new);
        machine.refresh_cpu_usage();
        Some(f64::from(machine.global_cpu_usage())).filter(|cpu| counting && cpu.is_finite())
    }
}

/// A control group's CPU limit, and all that it has used so far.
#[derive(Clone, Copy, Debug, PartialEq)]
struct CpuQuota {
    /// The inode of its folder, which is the same in every namespace.
    group: u64,
    cores: f64,
    used: Duration,
}

impl CpuQuota {
    fn percent_since(self, earlier: Self, elapsed: Duration) -> Option<f64> {
        let used = self.used.checked_sub(earlier.used)?;
        let share = used.as_secs_f64() / (elapsed.as_secs_f64() * self.cores);
        share.is_finite().then(|| 100.0 * share.min(1.0))
    }
}

fn tightest_quota(mount: &Path, membership: &str) -> Option<CpuQuota> {
    let quotas = cgroup::groups(membership, "cpu").into_iter().filter_map(|group| match group {
        Cgroup::V1(path) => read_v1(mount, path),
        Cgroup::V2(path) => read_v2(&mount.join(path)),
    });
    quotas.min_by(|a, b| a.cores.total_cmp(&b.cores))
}

fn read_v2(group: &Path) -> Option<CpuQuota> {
    let limit = read(group.join("cpu.max"))?;
    let (quota, period) = limit.split_once(' ')?;
    let stat = read(group.join("cpu.stat"))?;
    let used = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
    Some(CpuQuota {
        group: group.metadata().ok()?.ino(),
        cores: cores(quota, period)?,
        used: Duration::from_micros(used.parse().ok()?),
    })
}

fn read_v1(mount: &Path, group: &Path) -> Option<CpuQuota> {
    let limits = mount.join("cpu").join(group);
    let quota = read(limits.join("cpu.cfs_quota_us"))?;
    let period = read(limits.join("cpu.cfs_period_us"))?;
    let used = read(mount.join("cpuacct").join(group).join("cpuacct.usage"))?;
    Some(CpuQuota {
        group: limits.metadata().ok()?.ino(),
        cores: cores(&quota, &period)?,
        used: Duration::from_nanos(used.parse().ok()?),
    })
}

/// `None` for the two ways to say "no limit": `max` and `-1`.
fn cores(quota: &str, period: &str) -> Option<f64> {
    Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota_in(files: &[(&str, &str)], groups: &str) -> Option<(f64, Duration)> {
        tightest_quota(cgroup::mount_with(files).path(), groups).map(|it| (it.cores, it.used))
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let files = [
            ("pod/cpu.max", "50000 100000\n"),
            ("pod/cpu.stat", "usage_usec 7000\nuser_usec 1\n"),
            ("pod/app/cpu.max", "200000 100000\n"),
            ("pod/app/cpu.stat", "usage_usec 5000\n"),
        ];
        let expected = (0.5, Duration::from_millis(7));
        assert_eq!(quota_in(&files, "0::/pod/app\n"), Some(expected));
    }

    #[test]
    fn a_version_1_container_sees_its_group_as_the_root() {
        let files = [
            ("cpu/cpu.cfs_quota_us", "150000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpuacct/cpuacct.usage", "3000000\n"),
        ];
        let expected = (1.5, Duration::from_millis(3));
        assert_eq!(quota_in(&files, "4:cpu,cpuacct:/docker/abc\n"), Some(expected));
    }

    #[test]
    fn a_group_without_a_limit_has_no_quota() {
        let files = [("cpu.max", "max 100000\n"), ("cpu.stat", "usage_usec 1\n")];
        assert_eq!(quota_in(&files, "0::/\n"), None);
    }

    #[test]
    fn a_quarter_of_a_core_is_half_of_half_a_core() {
        let after = |ms| CpuQuota { group: 1, cores: 0.5, used: Duration::from_millis(ms) };
        assert_eq!(after(1250).percent_since(after(1000), Duration::from_secs(1)), Some(50.0));
    }
}
