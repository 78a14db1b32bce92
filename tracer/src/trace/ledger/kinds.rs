//! Divides what was full at a kill into kinds of memory.

use oomtrace_core::event::Kinds;
use tracer_common::record::{Kill, Oom, Resident, full};

use super::Ledger;

/// How long a large victim may take to give back its memory.
const EXITING_NS: u64 = 30_000_000_000;

/// Picks one of a process's sizes.
type Size = fn(&Resident) -> u64;

impl Ledger {
    /// The lists are of the instant of the kill. How they divide comes from `memory.stat` a moment
    /// later, by when a script may have removed its files. Used memory that no process has is then
    /// still known to have been in tmpfs.
    pub(super) fn kinds(&self, kill: &Kill, has_all_processes: bool) -> Kinds {
        let (seen, stat) = (&kill.oom, self.scene.stat);
        let is_within = |key| self.tree.upward(key).any(|(key, _)| key == seen.full_key);
        let is_tracked = self.tree.cgroups.contains_key(&seen.full_key);
        let within =
            self.scene.processes.iter().filter(|process| !is_tracked || is_within(process.who.key));
        let sum = |size: Size| within.clone().map(size).sum::<u64>();
        let unowned = seen.anon.saturating_sub(sum(|process| process.anon));
        let swap = self.swap(&seen.counters).0;
        // Pages on their way to swap belong to no process either, and the counters lag a little.
        // Nor does the memory of a process that is exiting, such as the last victim.
        let is_calm =
            self.scene.last_kill.is_none_or(|time| seen.id.saturating_sub(time) > EXITING_NS);
        let has_rows = has_all_processes && seen.is_whole != 0;
        let is_sure = has_rows && swap == 0 && is_calm;
        let unowned = unowned.min(self.scene.mounts.iter().map(|mount| mount.used).sum());
        let unowned = is_sure.then_some(if unowned > seen.anon / 8 { unowned } else { 0 });
        let shmem = stat.map(|stat| stat.shmem).max(unowned).map(|bytes| bytes.min(seen.used));
        let dirty = stat.map(|stat| stat.dirty.min(seen.cache));
        let writeback = stat.map(|stat| stat.writeback.min(seen.cache - dirty.unwrap_or(0)));
        Kinds {
            anon_bytes: shmem.map(|shmem| seen.used - shmem),
            shmem_bytes: shmem,
            cache_bytes: Some(seen.cache - dirty.unwrap_or(0) - writeback.unwrap_or(0)),
            dirty_bytes: dirty,
            writeback_bytes: writeback,
            swap_bytes: (seen.full == full::CGROUP).then_some(swap),
            ..self.off_lists(&kill.oom, |size| has_rows.then(|| sum(size)))
        }
    }

    /// Shares out what is charged but on no list, the surest figure first. The victim's part is
    /// gone from `memory.stat` by now, and the kernel's own statistics may be two seconds old.
    fn off_lists(&self, seen: &Oom, of_processes: impl Fn(Size) -> Option<u64>) -> Kinds {
        let all = seen.counters.usage.saturating_sub(seen.used + seen.cache);
        let mut left = all;
        let mut take = |bytes: u64| {
            let taken = bytes.min(left);
            left -= taken;
            (taken > 0).then_some(taken)
        };
        let later = self.scene.stat.filter(|_| seen.full == full::CGROUP).unwrap_or_default();
        let page_table_bytes = of_processes(|it| it.page_tables).and_then(&mut take);
        let socket_bytes = take(seen.sockets.max(later.sockets));
        let zswap_bytes = take(seen.zswap.max(later.zswap));
        let hugetlb_bytes = of_processes(|it| it.hugetlb).max(later.hugetlb).and_then(take);
        Kinds {
            kernel_bytes: Some(all - hugetlb_bytes.unwrap_or(0)),
            page_table_bytes,
            socket_bytes,
            zswap_bytes,
            hugetlb_bytes,
            ..Kinds::default()
        }
    }
}
