//! What a cgroup and those below it hold, by kind.

use anyhow::Result;
use nix::unistd::{SysconfVar, sysconf};
use oomtrace_core::event::{Kinds, MIB};

use super::{Hierarchy, Version};
use crate::host::procfs;

/// One reading of `memory.stat`, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub anon: u64,
    pub shmem: u64,
    /// The page cache, with `shmem`, `dirty`, `writeback` and locked files.
    pub file: u64,
    /// The part of `file` that some process maps.
    pub mapped: u64,
    pub dirty: u64,
    pub writeback: u64,
    /// The anonymous and unevictable lists, which are what the probes read.
    pub on_used_lists: u64,
    /// Kernel memory and socket buffers. On v1 they have files of their own.
    pub kernel: Option<u64>,
    /// Three parts of `kernel`.
    pub page_tables: Option<u64>,
    pub sockets: u64,
    pub zswap: u64,
    /// Reserved huge pages that are charged to it. The file has them from Linux 6.13.
    pub hugetlb: Option<u64>,
    /// On v2 it has a file of its own.
    pub swap: Option<u64>,
    /// Cache that was dropped and read again, over the cgroup's life.
    pub file_refaults: Option<u64>,
    /// Memory that was swapped out and read again, over the cgroup's life.
    pub anon_refaults: Option<u64>,
}

impl Stat {
    pub fn used(&self) -> u64 {
        self.paged() + self.hugetlb.unwrap_or(0)
    }

    /// Anonymous, shared and locked memory. `unevictable` cannot be added to the first two, since
    /// it overlaps them. The lists hold all three once, but miss pages given `MADV_FREE`.
    fn paged(&self) -> u64 {
        self.on_used_lists + self.lazy()
    }

    /// Pages that were given `MADV_FREE`, and so are on the lists of files.
    pub fn lazy(&self) -> u64 {
        (self.anon + self.shmem).saturating_sub(self.on_used_lists)
    }

    pub fn kinds(&self) -> Kinds {
        let if_any = |bytes| (bytes > 0).then_some(bytes);
        let not_cache = self.paged() - self.anon + self.dirty + self.writeback;
        Kinds {
            anon_bytes: Some(self.paged() - self.shmem),
            shmem_bytes: Some(self.shmem),
            cache_bytes: Some(self.file.saturating_sub(not_cache)),
            dirty_bytes: Some(self.dirty),
            writeback_bytes: Some(self.writeback),
            kernel_bytes: self.kernel,
            page_table_bytes: self.page_tables,
            socket_bytes: if_any(self.sockets),
            zswap_bytes: if_any(self.zswap),
            hugetlb_bytes: self.hugetlb.and_then(if_any),
            swap_bytes: self.swap,
        }
    }

    fn parse(text: &str, version: Version, page_bytes: u64) -> Self {
        // On v1 a figure with no prefix leaves out the cgroups below.
        let prefix = if version == Version::V1 { "total_" } else { "" };
        let figures: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(' ')).collect();
        let get = |name: &str| figures.iter().find(|(key, _)| *key == name)?.1.parse::<u64>().ok();
        let first = |names: &[&str]| names.iter().find_map(|name| get(name));
        let sum = |names: &[&str]| names.iter().filter_map(|name| get(name)).reduce(|a, b| a + b);
        // `kernel` came with Linux 5.18, and refaults were split by kind in 5.9.
        let kernel = get("kernel").or(sum(&["kernel_stack", "pagetables", "percpu", "slab"]));
        let file_refaults = first(&["workingset_refault_file", "workingset_refault", "pgmajfault"]);
        Self {
            anon: first(&["anon", "rss"]).unwrap_or(0),
            shmem: get("shmem").unwrap_or(0),
            file: first(&["file", "cache"]).unwrap_or(0),
            mapped: first(&["file_mapped", "mapped_file"]).unwrap_or(0),
            dirty: first(&["file_dirty", "dirty"]).unwrap_or(0),
            writeback: first(&["file_writeback", "writeback"]).unwrap_or(0),
            on_used_lists: sum(&["active_anon", "inactive_anon", "unevictable"]).unwrap_or(0),
            kernel: kernel.map(|bytes| bytes + get("sock").unwrap_or(0)),
            page_tables: get("pagetables"),
            sockets: get("sock").unwrap_or(0),
            zswap: get("zswap").unwrap_or(0),
            hugetlb: get("hugetlb"),
            swap: get("swap"),
            file_refaults: file_refaults.map(|pages| pages * page_bytes),
            anon_refaults: get("workingset_refault_anon").map(|pages| pages * page_bytes),
        }
    }
}

impl Hierarchy {
    pub fn stat(&self, cgroup: &str) -> Result<Stat> {
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or_default() as u64;
        let mut stat = Stat::parse(&self.read(cgroup, "memory.stat")?, self.version, page_bytes);
        if self.charges_hugetlb && stat.hugetlb.is_none() {
            stat.hugetlb = self.mapped_hugetlb(cgroup, &stat);
        }
        Ok(stat)
    }

    /// What its processes map. They may share those pages, so it is no more than the charge that
    /// `stat` leaves unexplained.
    fn mapped_hugetlb(&self, cgroup: &str, stat: &Stat) -> Option<u64> {
        const SMALLEST_PAGE: u64 = 2 * MIB;
        let explained = stat.anon + stat.file + stat.kernel?;
        let rest = self.number(cgroup, "memory.current")?.saturating_sub(explained);
        let mapped = || self.all_pids(cgroup).filter_map(procfs::hugetlb).sum::<u64>();
        Some(if rest < SMALLEST_PAGE { 0 } else { mapped().min(rest) })
    }

    /// Completes a `stat` with what other files hold.
    pub fn kinds(&self, cgroup: &str, stat: &Stat) -> Kinds {
        let mut kinds = stat.kinds();
        kinds.kernel_bytes =
            stat.kernel.or_else(|| self.number(cgroup, "memory.kmem.usage_in_bytes"));
        kinds.swap_bytes = stat.swap.or_else(|| self.number(cgroup, "memory.swap.current"));
        kinds
    }

    /// How often the cgroup, or one below it, was throttled at `memory.high`. v1 has no such limit.
    pub fn high_events(&self, cgroup: &str) -> Result<u64> {
        if self.version == Version::V1 {
            return Ok(0);
        }
        let events = self.read(cgroup, "memory.events")?;
        Ok(events.lines().find_map(|line| line.strip_prefix("high ")?.parse().ok()).unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_counts_the_cgroups_below_and_falls_back_to_major_faults() {
        let text = "rss 1\ncache 1\ntotal_rss 50\ntotal_cache 70\ntotal_shmem 20\ntotal_dirty 5\n\
                    total_pgmajfault 3\ntotal_active_anon 60\ntotal_inactive_anon 10\n";
        let stat = Stat::parse(text, Version::V1, 65536);
        assert_eq!((stat.anon, stat.file, stat.dirty, stat.used()), (50, 70, 5, 70));
        assert_eq!((stat.file_refaults, stat.anon_refaults), (Some(3 * 65536), None));
    }

    #[test]
    fn locked_memory_counts_once_and_is_not_cache() {
        // 40 of the anonymous memory is locked, and so are 30 of files.
        let text = "anon 100\nfile 90\nshmem 10\nfile_dirty 5\nactive_anon 70\nunevictable 70\n\
                    slab 3\nkernel_stack 2\nsock 1\n";
        let (hierarchy, _folder) = Hierarchy::fake(Version::V2, &[("a/memory.stat", text)]);
        let stat = hierarchy.stat("/a").unwrap();
        let kinds = hierarchy.kinds("/a", &stat);
        assert_eq!(stat.used(), 140);
        assert_eq!((kinds.anon_bytes, kinds.cache_bytes), (Some(130), Some(45)));
        assert_eq!((kinds.kernel_bytes, kinds.swap_bytes), (Some(6), None));
    }

    #[test]
    fn reserved_huge_pages_are_used_but_are_neither_the_programs_own_nor_the_kernels() {
        let text = "anon 10\nactive_anon 10\nkernel 9\npagetables 2\nzswap 4\nsock 0\nhugetlb 64\n";
        let stat = Stat::parse(text, Version::V2, 4096);
        let kinds = stat.kinds();
        assert_eq!((stat.used(), kinds.anon_bytes, kinds.hugetlb_bytes), (74, Some(10), Some(64)));
        assert_eq!((kinds.other_kernel(), kinds.socket_bytes), (Some(3), None));
    }

    #[test]
    fn throttling_is_read_from_the_events_of_v2() {
        let files = [("a/memory.events", "low 1\nhigh 12\nmax 3\n")];
        let (hierarchy, _folder) = Hierarchy::fake(Version::V2, &files);
        assert_eq!(hierarchy.high_events("/a").unwrap(), 12);
    }
}
