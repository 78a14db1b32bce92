//! What is kept of each process of a job. At a kill its arguments are out of reach.
//!
//! A process gets an entry when it execs or is first sampled. A small fork has none, and its
//! parent's speaks for it. A peak comes from samples alone: the kernel's `maxrss` counts mapped
//! cache, and a child inherits it from its parent.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use tracer_common::{
    Key, Process, STRIDE,
    record::{Arguments, Environment, Resident, Who, occasion},
};

use crate::{
    kernel::{Entries, Task, pages_to_bytes, read_user, zeroed},
    output::{Urgency, send},
    shares::Table,
    tracking::{job_of, nearest_tracked},
};

/// From this size on a process may be an MPI rank worth naming.
const RANK_BYTES: u64 = 16 << 20;
const ENVIRONMENT_PIECES: u64 = 64;

#[map]
static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(Table::Processes.capacity(), 0);

/// An entry is larger than the stack, so a new one starts as a copy of this.
static BLANK: Process = zeroed();

#[inline(always)]
pub fn entry_of(task: Task) -> Option<&'static mut Process> {
    PROCESSES.entry(task.pid()).filter(|process| process.start == task.start())
}

#[inline(always)]
pub fn described(task: Task) -> Option<&'static mut Process> {
    entry_of(task).filter(|process| process.is_described != 0)
}

/// The entry of a process in a tracked cgroup, made if there is none and its job has room.
#[inline(always)]
pub fn enter(key: Key, pid: u32, start: u64) -> Option<&'static mut Process> {
    if PROCESSES.entry(pid).is_some_and(|process| process.start != start && process.start != 0) {
        remove(pid);
    }
    let job = job_of(key);
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit the stack")]
    let is_new = Table::Processes.has_room(job, 1)
        && PROCESSES.insert(pid, &BLANK, BPF_NOEXIST.into()).is_ok();
    let process = PROCESSES.entry(pid)?;
    if is_new {
        (process.start, process.since, process.job) = (start, start, job);
        Table::Processes.count(job, 1);
    }
    Some(process)
}

#[inline(always)]
pub fn remove(pid: u32) {
    if let Some(&mut Process { job, .. }) = PROCESSES.entry(pid)
        && PROCESSES.remove(pid).is_ok()
    {
        Table::Processes.count(job, -1);
    }
}

/// The entry of the current process, filled in anew from the program that it runs.
#[inline(always)]
pub fn describe_current(key: Key) -> Option<&'static mut Process> {
    (describe(key) != 0).then(|| PROCESSES.entry(Task::current().pid()))?
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn describe(key: Key) -> u64 {
    let task = Task::current();
    let Some(process) = enter(key, task.pid(), task.start()) else { return 0 };
    task.leader().write_name(&mut process.name);
    task.mm().write_args(&mut process.image);
    task.mm().write_executable(&mut process.image);
    (process.exec_id, process.is_described) = (task.exec_id(), 1);
    1
}

/// The entry that describes a process's program: its own, or that of the parent that it copies.
#[inline(always)]
pub fn program_of(task: Task) -> Option<&'static mut Process> {
    let inherited = || described(task.parent()).filter(|parent| parent.exec_id == task.exec_id());
    described(task).or_else(inherited)
}

/// The current process's anonymous memory, if it is all charged to this cgroup.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn home_anon(key: Key) -> i64 {
    let task = Task::current();
    match entry_of(task) {
        Some(process) if process.home == key => task.mm().anon() as i64,
        _ => 0,
    }
}

/// Raises the current process's peak.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_size(key: Key, clearing: u64, now: u64) -> u64 {
    let task = Task::current();
    let mm = task.mm();
    // A vfork child runs in its parent's memory. An exiting process must get no new entry.
    if mm.0 == 0 || mm == task.parent().mm() || task.live_threads() == 0 {
        return 0;
    }
    let process = match described(task) {
        Some(process) => process,
        None => {
            let Some(process) = describe_current(key) else { return 0 };
            if task.parent().memcg() == task.memcg() {
                process.home = key;
            }
            let earlier = if task.is_fork() { task.parent().mm() } else { mm };
            process.block.begin_with(earlier.data().unwrap_or(0), earlier.touched());
            process
        }
    };
    process.peak = process.peak.max(mm.anon() + mm.shmem() + clearing);
    (process.mapped, process.sampled_at) = (process.mapped.max(mm.file()), now);
    if let Some(data) = mm.data() {
        process.block.observe(data, mm.touched(), task.live_threads(), task.times());
    }
    if process.peak >= RANK_BYTES && process.sent_environment == 0 {
        if process.image.args_len > process.image.args.len() as u64 {
            send_arguments(key);
        }
        process.sent_environment = send_environment(key) as u8;
    }
    1
}

/// A program too small to be sampled held no more than the pages that it faulted in.
#[inline(always)]
pub fn final_peak(task: Task, sampled: u64) -> u64 {
    sampled.max(pages_to_bytes(task.faults()).min(STRIDE))
}

/// Sends the current process's environment, and says whether there was room. Reading it here
/// spares user space `/proc`, where it is gone after an exit and where a read can hang.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_environment(key: Key) -> u64 {
    let (start, len) = Task::current().mm().environment();
    let total = len.min(ENVIRONMENT_PIECES * 4096);
    let mut offset = 0;
    for _ in 0..ENVIRONMENT_PIECES {
        offset = send_piece(key, start, offset, total);
        if offset >= total {
            break;
        }
    }
    (offset == total).into()
}

/// Sends more of the current process's arguments than its entry has room for.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_arguments(key: Key) -> u64 {
    let sent = send(Urgency::Optional, job_of(key), |arguments: &mut Arguments| {
        let (task, (start, len)) = (Task::current(), Task::current().mm().args());
        write_who(&mut arguments.who, task);
        arguments.len = if read_user(&mut arguments.bytes, start, len) { len } else { 0 };
    });
    sent.into()
}

/// Returns the offset of the next piece, or `u64::MAX` if there was no room.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_piece(key: Key, start: u64, offset: u64, total: u64) -> u64 {
    let len = (total - offset).min(4096);
    let sent = send(Urgency::Optional, job_of(key), |piece: &mut Environment| {
        (piece.key, piece.pid) = (key, Task::current().pid());
        (piece.offset, piece.len, piece.total) = (offset as u32, len as u32, total as u32);
        read_user(&mut piece.bytes, start + offset, len);
    });
    if sent { offset + len } else { u64::MAX }
}

#[inline(always)]
pub fn write_who(who: &mut Who, task: Task) {
    (who.key, who.start) = (nearest_tracked(task.memcg().0), task.start());
    (who.pid, who.uid) = (task.pid(), task.uid());
    task.leader().write_name(&mut who.name);
}

/// Sends a process's size, and says whether there was room.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_process(task: u64, occasion: u64) -> u64 {
    let (task, mm) = (Task(task), Task(task).mm());
    if mm.0 == 0 || mm == task.parent().mm() {
        return 1;
    }
    let process = entry_of(task).map_or(&BLANK, |process| process);
    let peak = final_peak(task, process.peak);
    let job = job_of(nearest_tracked(task.memcg().0));
    let fill = |row: &mut Resident| {
        write_who(&mut row.who, task);
        (row.occasion, row.anon, row.shmem, row.peak) = (occasion, mm.anon(), mm.shmem(), peak);
        (row.mapped, row.sampled_at) = (process.mapped.max(mm.file()), process.sampled_at);
        (row.block, row.block_left) = process.block.outlook();
        row.block_is_gradual = process.block.is_gradual;
        (row.parent_pid, row.is_fork) = (task.parent().pid(), task.is_fork().into());
        (row.page_tables, row.hugetlb) = (mm.page_tables(), task.charged_hugetlb());
    };
    let sent = if occasion == occasion::OOM {
        send(Urgency::Scene, job, fill)
    } else {
        send(Urgency::Optional, job, fill)
    };
    sent.into()
}

/// The process after this one in a round that began at `first`, or 0.
#[inline(always)]
pub fn next_in_round(task: u64, first: u64) -> u64 {
    Task(task).next_process().map_or(0, |Task(next)| if next == first { 0 } else { next })
}
