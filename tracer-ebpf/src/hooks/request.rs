//! The program that user space runs by hand, through `BPF_PROG_TEST_RUN`. It is never attached.

use aya_ebpf::{cty::c_void, programs::RawTracePointContext};
use tracer_common::{
    Key,
    record::{occasion, origin},
    request,
};

use crate::{
    groups::{is_near_limit, raise, recount, refresh, report, settle_upward},
    kernel::{Entries, Memcg, Task, now, walker},
    output::is_half_full,
    processes::{self, next_in_round, report_process},
    shares::SHARES,
    tracking::{GROUPS, NO_ROOM, enter, forget, nearest_tracked},
};

/// Returns 1 if it stopped short for want of room. The `raw_tracepoint` macro would drop that.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn on_request(context: *mut c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let key: Key = context.arg(1);
    match context.arg(0) {
        request::ADOPT => {
            let root = Task::current().memcg().root().0;
            adopt(root, root, origin::FOUND);
            return is_half_full().into();
        }
        request::TICK => _ = read_job(key, occasion::TICK),
        request::FORGET => forget(key),
        request::READ_JOB => _ = read_job(key, occasion::REQUEST),
        request::READ_PROCESSES => {
            let Task(first) = Task::current().leader();
            list_processes(first, first, occasion::REQUEST);
        }
        kind @ (request::SET_LAZY | request::SET_HUGETLB) => {
            let (Some(group), now) = (GROUPS.entry(key), now()) else { return 0 };
            let size = if kind == request::SET_LAZY { &mut group.lazy } else { &mut group.hugetlb };
            *size = context.arg(2);
            refresh(key, now, 0, 0);
            settle_upward(key, now);
        }
        request::RESTORE_CGROUP => {
            let Some(group) = GROUPS.entry(key) else { return 0 };
            group.peak = group.peak.max(context.arg(2));
            group.warned |= u8::from(is_near_limit(group));
        }
        request::RESTORE_PROCESS => {
            let Some(process) = processes::enter(key, context.arg(3), context.arg(4)) else {
                return 0;
            };
            (process.peak, process.is_first) = (process.peak.max(context.arg(2)), context.arg(5));
        }
        _ => {}
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_job(key: Key, occasion: u64) -> u64 {
    let Some(job) = GROUPS.entry(key) else { return 0 };
    if let Some(share) = SHARES.entry(key) {
        share.sent = 0;
        // So that user space hears of it, even if the job has no limit.
        job.busy |= u8::from(share.overflow.lost_at != 0);
    }
    recount(job, now());
    report_all(job.memcg, job.memcg, occasion).into()
}

walker!(adopt, adopt_some, adopt_one);
walker!(report_all, report_some, report_one);
walker!(list_processes, list_some_processes, list_process);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn adopt_one(memcg: u64, root: u64, origin: u64) -> u64 {
    if is_half_full() {
        return 0;
    }
    let is_there = !Memcg(memcg).is_removed();
    let has_no_room = is_there && enter(memcg, origin) == NO_ROOM;
    Memcg(memcg).next(root, is_there && !has_no_room)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_one(memcg: u64, root: u64, occasion: u64) -> u64 {
    let (memcg, key) = (Memcg(memcg), Memcg(memcg).key());
    let Some(group) = GROUPS.entry(key) else { return memcg.next(root, false) };
    // Recounting the job has made every total true, but for what strays in a step have freed.
    if group.parent == 0 || group.has_children == 0 || group.has_strays == 0 {
        raise(key, now());
    }
    if occasion != occasion::TICK || group.busy != 0 || memcg.max() != u64::MAX {
        report(key, occasion);
    }
    if occasion == occasion::TICK {
        group.busy = 0;
    }
    memcg.next(root, true)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn list_process(task: u64, first: u64, occasion: u64) -> u64 {
    if Task(task).mm().0 != 0 && nearest_tracked(Task(task).memcg().0) != 0 {
        report_process(task, occasion);
    }
    next_in_round(task, first)
}
