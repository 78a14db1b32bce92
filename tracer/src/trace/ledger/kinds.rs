//! Divides what was full at a kill into kinds of memory.

use oomtrace_core::event::Kinds;
use tracer_common::record::{Kill, full};

use super::Ledger;

/// How long a large victim may take to give back its memory.
const EXITING_NS: u64 = 30_000_000_000;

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
        let unowned = seen.anon.saturating_sub(within.map(|process| process.anon).sum());
        let swap = self.swap(&seen.counters).0;
        // Pages on their way to swap belong to no process either, and the counters lag a little.
        // Nor does the memory of a process that is exiting, such as the last victim.
        let is_calm =
            self.scene.last_kill.is_none_or(|time| seen.id.saturating_sub(time) > EXITING_NS);
        let is_sure = has_all_processes && seen.is_whole != 0 && swap == 0 && is_calm;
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
            kernel_bytes: Some(seen.counters.usage.saturating_sub(seen.used + seen.cache)),
            swap_bytes: (seen.full == full::CGROUP).then_some(swap),
        }
    }
}
