//! `sched_process_exec`: a process has its new program.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use tracer_common::{block::Block, record::Started};

use crate::{
    commands::{RUN, add_to_command},
    kernel::{Entries, Task, now},
    output::{Urgency, send},
    processes::{describe_current, entry_of, final_peak, send_arguments, send_environment},
    shares::lose,
    tracking::{GROUPS, enter_late, nearest_tracked},
    twins::is_repeat,
};

#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) {
    let task = Task::current();
    if is_repeat(task.exec_id()) {
        return;
    }
    let memcg = task.memcg();
    if GROUPS.entry(memcg.key()).is_none() {
        enter_late(memcg.0);
    }
    let key = nearest_tracked(memcg.0);
    let Some(group) = GROUPS.entry(key) else { return };

    // In `env X=1 solver`, two commands run in one process. A fork alone is not a command.
    let (now, cpu) = (now(), task.cpu_ns());
    if let Some(old) = entry_of(task).filter(|old| old.did_exec != 0) {
        let peak = final_peak(task, old.peak);
        add_to_command(key, RUN, peak, cpu.saturating_sub(old.cpu_before), now - old.since);
    }
    let Some(process) = describe_current(key) else {
        return lose(group.job, |losses| &mut losses.untracked);
    };
    (process.home, process.since, process.cpu_before) = (key, now, cpu);
    (process.peak, process.did_exec, process.sent_environment) = (0, 1, 0);
    (process.mapped, process.max_rss_before, process.block) = (0, task.max_rss(), Block::default());
    // Only its arguments show whether a step is given memory of its own.
    if matches!(process.name, [b's', b'r', b'u', b'n', 0, ..]) {
        send_arguments(key);
    }

    // Slurm's plugins may run programs as root in a task before the owner's first. What those
    // programs start themselves has been through more execs.
    let (uid, exec_id) = (task.uid(), task.exec_id());
    let follows_root = group.started_by == 1 && uid != 0 && exec_id <= group.started_exec_id;
    if group.started_by == 0 || follows_root {
        (group.started_by, group.started_exec_id, process.is_first) = (uid + 1, exec_id, 1);
        let started = Started { key, exec_id: exec_id.into(), pid: task.pid(), uid };
        send(Urgency::Routine, group.job, |record| *record = started);
        send_environment(key);
    }
}
