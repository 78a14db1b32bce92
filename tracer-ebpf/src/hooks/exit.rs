//! `sched_process_exit`: a thread ends. Before Linux 6.16 its address space is gone by now.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::{map, raw_tracepoint},
    maps::LruHashMap,
    programs::RawTracePointContext,
};
use tracer_common::{
    Key, STRIDE,
    record::{Exit, sender},
};

use super::signal::{sender_kind, write_sender};
use crate::{
    commands::{FAILED_RUN, RUN, SIGNALLED_RUN, THREAD, add_to_command},
    groups::{refresh, settle_upward},
    kernel::{Entries, Task, config, copy, fresh, now},
    output::{Urgency, send},
    processes::{self, entry_of, final_peak, program_of, write_who},
    shares::may_write_line,
    tracking::{job_of, nearest_tracked},
    twins::is_repeat,
};

const SIGHUP: u32 = 1;
const SIGINT: u32 = 2;
const SIGPIPE: u32 = 13;
const SIGTERM: u32 = 15;

/// Several threads can each find that none is left. The one that gets in here speaks for all.
#[map]
static ENDED: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(4096, 0);

#[raw_tracepoint]
fn on_exit(_: RawTracePointContext) {
    if is_repeat(u32::MAX) {
        return;
    }
    let task = Task::current();
    let is_last = task.live_threads() == 0 && claims_end(task);
    let key = nearest_tracked(task.memcg().0);
    if key != 0 {
        end_thread(key, is_last.into());
    }
    // It may have moved out of its job since it got its entry.
    if is_last {
        processes::remove(task.pid());
    }
}

#[inline(always)]
fn claims_end(task: Task) -> bool {
    let process = [task.pid().into(), task.start()];
    // A sole thread needs no lock. A sibling that exited earlier may have reported the process.
    if task.threads() == 1 {
        ENDED.entry(process).is_none()
    } else {
        ENDED.insert(process, 0, BPF_NOEXIST.into()).is_ok()
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn end_thread(key: Key, is_last: u64) -> u64 {
    let task = Task::current();
    let (sampled, since, cpu_before) = match entry_of(task) {
        Some(process) => (process.peak, process.since, process.cpu_before),
        None => (0, task.start(), 0),
    };
    let cpu = task.cpu_ns().saturating_sub(if task == task.leader() { cpu_before } else { 0 });
    if is_last == 0 {
        return add_to_command(key, THREAD, 0, cpu, 0);
    }
    let peak = final_peak(task, sampled);
    let now = now();
    let ended = match task.exit_status() {
        0 => RUN,
        status if status & 0x7f == 0 => FAILED_RUN,
        _ => SIGNALLED_RUN,
    };
    // To map a file that is already cached allocates next to nothing, so no sample may have seen it.
    if let Some(process) =
        entry_of(task).filter(|it| it.did_exec != 0 && task.max_rss() > it.max_rss_before)
    {
        process.mapped = process.mapped.max(task.max_rss().saturating_sub(peak));
    }
    add_to_command(key, ended, peak, cpu, now.saturating_sub(since));
    if sampled >= STRIDE {
        refresh(key, now, 0, 0);
        settle_upward(key, now);
    }
    report_exit(job_of(key), peak)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_exit(job: Key, peak: u64) -> u64 {
    let task = Task::current();
    let status = task.exit_status();
    let signal = status & 0x7f;
    let is_first = entry_of(task).is_some_and(|process| process.is_first != 0);
    let large = fresh(&config().large);
    let sender = sender_kind(task, signal);
    // A pipe's writer outlives its reader, and a program ends its own workers.
    let is_routine = matches!(signal, 0 | SIGPIPE)
        || (matches!(signal, SIGHUP | SIGINT | SIGTERM) && sender == sender::PEER);
    let is_notable = !is_routine || (large != 0 && peak >= large);
    let is_wanted = is_first || large == 0 || sender == sender::OOM_KILLER;
    if !(is_wanted || (is_notable && may_write_line(job, now()))) {
        return 0;
    }
    let urgency = if is_notable { Urgency::Prompt } else { Urgency::Routine };
    let sent = send(urgency, job, |exit: &mut Exit| {
        write_who(&mut exit.who, task);
        (exit.status, exit.peak, exit.executable.is_whole) = (status.into(), peak, 0);
        // A script may catch the SIGTERM that cancels it, and exit with 0.
        write_sender(&mut exit.sender, task, if signal == 0 { SIGTERM } else { signal });
        if let Some(process) = program_of(task) {
            copy(&mut exit.executable, &process.image.executable);
        }
    });
    sent.into()
}
