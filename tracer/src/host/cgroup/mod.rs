//! The memory controller's files, with the differences between cgroup v1 and v2 hidden.
//!
//! A cgroup is named by its path from the hierarchy's root, as in `/proc/PID/cgroup`.

mod change;
mod delegate;
mod mount;
mod stat;

use std::{
    fs, iter,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use stat::Stat;

use crate::host::procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// The hierarchy that has the memory controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    version: Version,
    mount: PathBuf,
    /// The cgroup that is mounted. In a container it need not be `/`.
    root: String,
    /// Whether reserved huge pages count toward limits, as systemd has it from version 259.
    charges_hugetlb: bool,
}

impl Hierarchy {
    pub fn version(&self) -> Version {
        self.version
    }

    /// The highest cgroup that can be seen from here.
    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn dir(&self, cgroup: &str) -> PathBuf {
        let cgroup = Path::new(cgroup);
        let below = cgroup.strip_prefix(&self.root).or_else(|_| cgroup.strip_prefix("/"));
        self.mount.join(below.unwrap_or(cgroup))
    }

    /// The cgroup that a process is in.
    pub fn cgroup_of(&self, pid: u32) -> Result<String> {
        let path = format!("/proc/{pid}/cgroup");
        let text = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        String::from_utf8_lossy(&text)
            .lines()
            .find_map(|line| {
                let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
                let is_ours = match self.version {
                    Version::V1 => controllers.split(',').any(|name| name == "memory"),
                    Version::V2 => controllers.is_empty(),
                };
                is_ours.then(|| cgroup.to_owned())
            })
            .with_context(|| format!("{path} names no memory cgroup"))
    }

    /// A cgroup and those above it, upward, as far as the mount shows them.
    pub fn ancestors<'a>(&self, cgroup: &'a str) -> impl Iterator<Item = &'a str> {
        let visible = Path::new(cgroup).ancestors().take_while(|path| path.starts_with(&self.root));
        visible.filter_map(Path::to_str)
    }

    /// The cgroups directly below one. A cgroup that is gone has none.
    pub fn children(&self, cgroup: &str) -> Vec<String> {
        let dir = self.dir(cgroup);
        // Each folder in a folder adds a link to it. Most have none, and dozens of files to list.
        if fs::metadata(&dir).is_ok_and(|dir| dir.nlink() == 2) {
            return Vec::new();
        }
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter_map(|entry| Some(child(cgroup, entry.file_name().to_str()?)))
            .collect()
    }

    /// A cgroup and all below it, each before those that it holds.
    pub fn subtree(&self, cgroup: &str) -> impl Iterator<Item = String> {
        self.subtree_without(cgroup, |_| false)
    }

    /// The same, without the subtrees of some of those below it.
    pub fn subtree_without(
        &self,
        cgroup: &str,
        is_left_out: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = String> {
        let mut unseen = vec![cgroup.to_owned()];
        iter::from_fn(move || {
            let next = unseen.pop()?;
            unseen.extend(self.children(&next).into_iter().filter(|child| !is_left_out(child)));
            Some(next)
        })
    }

    /// The processes of a cgroup and of all below it.
    pub fn all_pids(&self, cgroup: &str) -> impl Iterator<Item = u32> {
        self.subtree(cgroup).flat_map(|cgroup| self.pids(&cgroup))
    }

    /// The processes directly in a cgroup. A cgroup that is gone has none.
    pub fn pids(&self, cgroup: &str) -> Vec<u32> {
        let pids = self.read(cgroup, "cgroup.procs").unwrap_or_default();
        // A process of another PID namespace is listed as 0.
        pids.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid != 0).collect()
    }

    pub fn owner(&self, cgroup: &str) -> Option<u32> {
        Some(fs::metadata(self.dir(cgroup)).ok()?.uid())
    }

    /// The limit set on this cgroup itself.
    pub fn own_limit(&self, cgroup: &str) -> Option<u64> {
        // v2 writes "max" for no limit, and v1 the largest multiple of the page size below 2^63.
        let limit = self.number(cgroup, self.pick("memory.limit_in_bytes", "memory.max"));
        limit.filter(|&bytes| bytes < 1 << 62)
    }

    /// The smallest limit on the way up from a cgroup.
    pub fn limit(&self, cgroup: &str) -> Option<u64> {
        self.ancestors(cgroup).filter_map(|cgroup| self.own_limit(cgroup)).min()
    }

    /// Whether the cgroup itself bounds its memory in any way.
    pub fn is_bounded(&self, cgroup: &str) -> bool {
        self.own_limit(cgroup).or_else(|| self.number(cgroup, "memory.high")).is_some()
    }

    /// The kernel's own high-water mark. On v2 it has a file only from Linux 5.19.
    pub fn peak_with_cache(&self, cgroup: &str) -> Option<u64> {
        self.number(cgroup, self.pick("memory.max_usage_in_bytes", "memory.peak"))
    }

    fn pick<T>(&self, v1: T, v2: T) -> T {
        match self.version {
            Version::V1 => v1,
            Version::V2 => v2,
        }
    }

    fn read(&self, cgroup: &str, file: &str) -> Result<String> {
        let path = self.dir(cgroup).join(file);
        let text =
            procfs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8(text)?)
    }

    fn lists_memory(&self, cgroup: &str, file: &str) -> bool {
        let names = self.read(cgroup, file).unwrap_or_default();
        names.split_whitespace().any(|name| name == "memory")
    }

    fn number(&self, cgroup: &str, file: &str) -> Option<u64> {
        self.read(cgroup, file).ok()?.trim().parse().ok()
    }
}

pub fn child(cgroup: &str, name: &str) -> String {
    format!("{}/{name}", cgroup.trim_end_matches('/'))
}

/// The last component of a cgroup's path.
pub fn name(cgroup: &str) -> &str {
    cgroup.rsplit_once('/').map_or(cgroup, |(_, name)| name)
}

#[cfg(test)]
impl Hierarchy {
    /// A hierarchy of ordinary files, which lasts as long as the folder.
    pub fn fake(version: Version, files: &[(&str, &str)]) -> (Self, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        (
            Self { version, mount: folder.path().into(), root: "/".into(), charges_hugetlb: false },
            folder,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_found_below_the_root_of_the_mount() {
        let hierarchy = Hierarchy {
            version: Version::V1,
            mount: "/mnt".into(),
            root: "/a".into(),
            charges_hugetlb: false,
        };
        assert_eq!(hierarchy.dir("/a/job_1"), Path::new("/mnt/job_1"));
        assert_eq!(hierarchy.dir("/ab/job_1"), Path::new("/mnt/ab/job_1"));
        assert_eq!(hierarchy.ancestors("/a/job_1").collect::<Vec<_>>(), ["/a/job_1", "/a"]);
    }

    #[test]
    fn the_limit_is_the_smallest_on_the_way_up() {
        let files =
            [("a/memory.max", "100\n"), ("a/b/memory.max", "200\n"), ("a/b/c/memory.max", "max\n")];
        let (hierarchy, _folder) = Hierarchy::fake(Version::V2, &files);
        assert_eq!(hierarchy.own_limit("/a/b/c"), None);
        assert_eq!(hierarchy.limit("/a/b/c"), Some(100));
    }

    #[test]
    fn the_huge_number_of_v1_is_no_limit() {
        let files = [("a/memory.limit_in_bytes", "9223372036854710272\n")];
        let (hierarchy, _folder) = Hierarchy::fake(Version::V1, &files);
        assert_eq!(hierarchy.limit("/a"), None);
    }
}
