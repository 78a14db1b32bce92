//! `mark_victim`. It also fires for a process that was exiting anyway, which is no kill. A kill is
//! the kernel's SIGKILL and then this, from the same thread and for the same thread.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::debug;

use super::signal::{KERNEL_KILL, blame_oom_killer};
use crate::{
    kernel::{Entries, Task},
    scene::{RECLAIMS, report_victim},
};

#[raw_tracepoint]
fn on_victim(context: RawTracePointContext) {
    let Some(note) = KERNEL_KILL.entry(0) else { return };
    let (trigger, victim) = (Task::current(), Task(note.to));
    // The argument is the thread's id on older kernels, and its address on newer ones.
    let marked: u64 = context.arg(0);
    let reclaimed_at = RECLAIMS.entry(trigger.tid()).map_or(0, |reclaim| reclaim.time);
    let is_kill = note.from == trigger.0
        && note.time >= reclaimed_at
        && (marked == victim.0 || marked == victim.tid().into());
    note.from = 0;
    if is_kill {
        blame_oom_killer(victim);
        report_victim(victim);
    } else {
        debug!(&context, "thread {} marked a process that was already exiting", trigger.tid());
    }
}
