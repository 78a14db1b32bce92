//! Finds where the memory controller is mounted.

use std::fs;

use anyhow::{Context, Result};

use super::{Hierarchy, Version};

const MOUNTS: &str = "/proc/self/mountinfo";

impl Hierarchy {
    pub fn find() -> Result<Self> {
        let mounts = fs::read(MOUNTS).with_context(|| format!("cannot read {MOUNTS}"))?;
        String::from_utf8_lossy(&mounts)
            .lines()
            .filter_map(parse)
            .filter(Self::has_memory_controller)
            .min_by_key(|hierarchy| hierarchy.root.len())
            .context(
                "no cgroup memory controller is mounted: mount the cgroups at /sys/fs/cgroup, \
                 and boot without cgroup_disable=memory",
            )
    }

    /// Reading a file also rules out a mount that a later one hides.
    fn has_memory_controller(&self) -> bool {
        match self.version {
            Version::V1 => self.dir(&self.root).join("memory.stat").exists(),
            Version::V2 => self.lists_memory(&self.root, "cgroup.controllers"),
        }
    }
}

fn parse(line: &str) -> Option<Hierarchy> {
    let (mount, file_system) = line.split_once(" - ")?;
    let version = match file_system.split(' ').next()? {
        "cgroup" => Version::V1,
        "cgroup2" => Version::V2,
        _ => return None,
    };
    let mut paths = mount.split(' ').skip(3).map(unescape);
    let charges_hugetlb = file_system.contains("memory_hugetlb_accounting");
    Some(Hierarchy { version, root: paths.next()?, mount: paths.next()?.into(), charges_hugetlb })
}

fn unescape(path: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(path.to_owned(), |path, (escape, plain)| path.replace(escape, plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_gives_its_version_folder_and_root() {
        let line = r"40 36 0:36 /a\134x2db /my\040cgroups rw shared:9 - cgroup cgroup rw,memory";
        let (mount, root) = ("/my cgroups".into(), r"/a\x2db".into());
        assert_eq!(
            parse(line),
            Some(Hierarchy { version: Version::V1, mount, root, charges_hugetlb: false })
        );
        assert_eq!(parse("36 27 0:32 / /sys/fs/cgroup rw - tmpfs cgroup rw"), None);
    }

    #[test]
    fn the_unified_mount_of_a_hybrid_host_has_no_memory_controller() {
        for (controllers, expected) in [("hugetlb\n", false), ("cpu memory pids\n", true)] {
            let files = [("cgroup.controllers", controllers)];
            let (hierarchy, _folder) = Hierarchy::fake(Version::V2, &files);
            assert_eq!(hierarchy.has_memory_controller(), expected);
        }
    }
}
