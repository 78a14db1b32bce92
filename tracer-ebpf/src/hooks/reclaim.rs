//! Which limit was full. No tracepoint says so, but an OOM always follows a reclaim by the same
//! thread, and that reclaim's target is the answer.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::LruHashMap,
    programs::RawTracePointContext,
};
use bytemuck::{Pod, Zeroable};
use tracer_common::record::full;

use crate::kernel::{Entries, Memcg, Task, now};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reclaim {
    pub time: u64,
    pub full: u64,
    pub memcg: u64,
    pub numa_nodes: u64,
}

/// By thread.
#[map]
pub static RECLAIMS: LruHashMap<u32, Reclaim> = LruHashMap::with_max_entries(32_768, 0);

/// `mm_vmscan_memcg_reclaim_begin` and `mm_vmscan_direct_reclaim_begin`
#[raw_tracepoint]
fn on_reclaim(_: RawTracePointContext) {
    let task = Task::current();
    let (full, Memcg(memcg), numa_nodes) = match task.reclaim_target() {
        Some((Memcg(0), nodes)) => (full::NODES, Memcg(0), nodes),
        Some((memcg, nodes)) => (full::CGROUP, memcg, nodes),
        None => (full::UNKNOWN, Memcg(0), 0),
    };
    let reclaim = Reclaim { time: now(), full, memcg, numa_nodes };
    match RECLAIMS.entry(task.tid()) {
        Some(last) => *last = reclaim,
        // Without an entry, a kill says that its level is unknown.
        None => _ = RECLAIMS.insert(task.tid(), reclaim, 0),
    }
}
