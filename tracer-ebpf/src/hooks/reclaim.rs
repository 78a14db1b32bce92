//! Which limit was full. No tracepoint says so, but an OOM always follows a reclaim by the same
//! thread, and that reclaim's target is the answer.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use tracer_common::record::full;

use crate::{
    kernel::{Entries, MAX_DEPTH, Memcg, Task, now},
    scene::{RECLAIMS, Reclaim},
};

/// `mm_vmscan_memcg_reclaim_begin`
#[raw_tracepoint]
fn on_limit_reclaim(_: RawTracePointContext) {
    let task = Task::current();
    let Memcg(memcg) = task.reclaim_target().unwrap_or_else(|| fullest(task.memcg()));
    note(task, Reclaim { time: now(), full: full::CGROUP, memcg, numa_nodes: 0 });
}

/// `mm_vmscan_direct_reclaim_begin`
#[raw_tracepoint]
fn on_node_reclaim(_: RawTracePointContext) {
    let task = Task::current();
    note(
        task,
        Reclaim { time: now(), full: full::NODES, memcg: 0, numa_nodes: task.reclaim_nodes() },
    );
}

#[inline(always)]
fn note(task: Task, reclaim: Reclaim) {
    match RECLAIMS.entry(task.tid()) {
        Some(last) => *last = reclaim,
        // Without an entry, a kill says that its level is unknown.
        None => _ = RECLAIMS.insert(task.tid(), reclaim, 0),
    }
}

/// For kernels that do not show the target, as some of RHEL 8's. A charge has just failed, at the
/// innermost of the cgroups with the least room. Null if none is nearly full.
#[inline(always)]
fn fullest(mut memcg: Memcg) -> Memcg {
    let mut fullest = 0;
    for _ in 0..MAX_DEPTH {
        if memcg.is_null() {
            break;
        }
        (fullest, memcg) = (fuller(fullest, memcg.0), memcg.parent());
    }
    Memcg(fullest)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn fuller(inner: u64, outer: u64) -> u64 {
    let room = |memcg: Memcg| memcg.max().saturating_sub(memcg.usage() as u64);
    let least = if inner == 0 { 4 << 20 } else { room(Memcg(inner)) };
    if room(Memcg(outer)) < least { outer } else { inner }
}
