//! Sorts the counters that the kernel prints for a cgroup or a node into sizes by kind.

use std::collections::HashMap;

use oomtrace_core::event::Kinds;

use super::entry::Counters;

/// A size beyond this is damage, and would overflow when it is added to others.
pub const MAX_BYTES: u64 = 1 << 47;

/// Several times what any kernel prints.
const MAX_NAMES: usize = 512;

/// Before Linux 5.3 each cgroup below the full one has a line of its own, so counters add up.
#[derive(Debug, Default)]
pub struct Totals(HashMap<String, u64>);

impl Totals {
    pub fn add(&mut self, counters: Counters) {
        for (name, value) in counters.into_iter().take(MAX_NAMES.saturating_sub(self.0.len())) {
            let total = self.0.entry(name).or_default();
            *total = total.saturating_add(value).min(MAX_BYTES);
        }
    }

    /// Of a cgroup, under the names of v1 or v2.
    pub fn of_cgroup(&self) -> Kinds {
        let cache = self.sum(&["active_file", "inactive_file"]);
        // Old kernels count tmpfs as cache, yet keep it off the lists of files.
        let tmpfs = || Some(self.sum(&["cache"])?.saturating_sub(cache?));
        let if_any = |name| self.sum(&[name]).filter(|&bytes| bytes > 0);
        let parts = ["kernel_stack", "pagetables", "percpu", "slab", "sock"];
        Kinds {
            anon_bytes: self.sum(&["anon", "rss"]),
            shmem_bytes: self.sum(&["shmem"]).or_else(tmpfs),
            kernel_bytes: self
                .sum(&["kernel"])
                .and(self.sum(&["kernel", "sock"]))
                .or(self.sum(&parts)),
            page_table_bytes: self.sum(&["pagetables"]),
            socket_bytes: if_any("sock"),
            zswap_bytes: if_any("zswap"),
            hugetlb_bytes: if_any("hugetlb"),
            ..self.files(1)
        }
    }

    pub fn of_node(&self, page_bytes: u64) -> Kinds {
        let bytes = |names| Some(self.sum(names)?.checked_mul(page_bytes)?.min(MAX_BYTES));
        let shmem_bytes = bytes(&["shmem"]);
        let listed = bytes(&["active_anon", "inactive_anon", "unevictable"]);
        Kinds {
            anon_bytes: listed.zip(shmem_bytes).map(|(listed, shmem)| listed.saturating_sub(shmem)),
            shmem_bytes,
            kernel_bytes: bytes(&["slab_reclaimable", "slab_unreclaimable", "pagetables"]),
            ..self.files(page_bytes)
        }
    }

    fn files(&self, unit_bytes: u64) -> Kinds {
        let bytes = |names| Some(self.sum(names)?.checked_mul(unit_bytes)?.min(MAX_BYTES));
        let unwritten = bytes(&["dirty", "file_dirty", "writeback", "file_writeback"]);
        let files = bytes(&["active_file", "inactive_file"]);
        Kinds {
            cache_bytes: files.map(|files| files.saturating_sub(unwritten.unwrap_or(0))),
            dirty_bytes: bytes(&["dirty", "file_dirty"]),
            writeback_bytes: bytes(&["writeback", "file_writeback"]),
            ..Kinds::default()
        }
    }

    /// The sum of those that were printed. On cgroup v1 a `total_` counter includes the children.
    fn sum(&self, names: &[&str]) -> Option<u64> {
        let get = |name: &&str| self.0.get(&format!("total_{name}")).or(self.0.get(*name)).copied();
        names.iter().filter_map(get).reduce(u64::saturating_add)
    }
}
