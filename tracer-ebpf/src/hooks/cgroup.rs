//! The life of cgroups. Both tracepoints fire for every v1 hierarchy, under `cgroup_mutex`.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;
use tracer_common::record::{occasion, origin};

use crate::{
    groups::{add_upward, raise, recount, refresh, report},
    kernel::{Entries, Memcg, Task, now},
    tracking::{GROUPS, NO_ROOM, NOT_A_JOBS, enter, forget, is_job, mark_strays},
};

/// `cgroup_mkdir(cgroup, path)`
#[raw_tracepoint]
fn on_mkdir(context: RawTracePointContext) {
    let memcg = Memcg::of_cgroup(context.arg(0));
    if memcg.is_null() {
        return;
    }
    let origin = if Task::current().uid() == 0 { origin::ROOT } else { origin::USER };
    // A new step in the folder that a job has left behind begins its next life.
    if origin == origin::ROOT && is_job(memcg.parent().0) != 0 {
        enter(memcg.parent().0, origin);
    }
    match enter(memcg.0, origin) {
        NO_ROOM => debug!(&context, "memory cgroup {} has no room", memcg.key()),
        NOT_A_JOBS => debug!(&context, "memory cgroup {} is no job's", memcg.key()),
        _ => debug!(&context, "memory cgroup {} is tracked", memcg.key()),
    }
}

/// `cgroup_rmdir(cgroup, path)`. Its files are gone by now, so this is the last word on it.
#[raw_tracepoint]
fn on_rmdir(context: RawTracePointContext) {
    let key = Memcg::of_cgroup(context.arg(0)).key();
    let Some(group) = GROUPS.entry(key) else { return };
    let now = now();
    refresh(key, now, 0, 0);
    if recount(group, now) {
        raise(key, now);
    }
    report(key, occasion::REMOVED);
    // Its files in tmpfs stay charged to it, and so still count toward its ancestors.
    if group.total > 0 {
        mark_strays(group.parent);
    }
    add_upward(key, (-group.total).max(0), -group.kernel_total);
    forget(key);
}
