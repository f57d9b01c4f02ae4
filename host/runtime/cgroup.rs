//! Finding the control groups that limit this process.

use std::path::Path;

pub(super) const MOUNT: &str = "/sys/fs/cgroup";
/// The file that lists this process's groups.
pub(super) const MEMBERSHIP: &str = "/proc/self/cgroup";

/// A group's path below the root of its hierarchy.
pub(super) enum Cgroup<'a> {
    V1(&'a Path),
    V2(&'a Path),
}

/// A limit may be set on any group above ours, and a container may see its own as the root.
pub(super) fn groups<'a>(membership: &'a str, controller: &str) -> Vec<Cgroup<'a>> {
    let mut groups = Vec::new();
    for line in membership.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let paths = Path::new(path.trim_start_matches('/')).ancestors();
        if controllers.is_empty() {
            groups.extend(paths.map(Cgroup::V2));
        } else if controllers.split(',').any(|it| it == controller) {
            groups.extend(paths.map(Cgroup::V1));
        }
    }
    groups
}

pub(super) fn read(file: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
}

#[cfg(test)]
pub(super) fn mount_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let mount = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = mount.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    mount
}
