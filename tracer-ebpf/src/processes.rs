//! What is kept of each process of a job. At a kill its arguments are out of reach.
//!
//! A process gets an entry when it execs or is first sampled. A small fork has none, and its
//! parent's speaks for it. A peak comes from samples alone: the kernel's `maxrss` counts mapped
//! cache, and a child inherits it from its parent.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use bytemuck::{Pod, Zeroable};
use tracer_common::{
    Key, Name, STRIDE,
    record::{Environment, Image, Resident, Who, occasion},
};

use crate::{
    kernel::{Entries, Task, pages_to_bytes, read_user, zeroed},
    output::{Urgency, send},
    tracking::nearest_tracked,
};

/// From this size on a process may be an MPI rank worth naming.
const RANK_BYTES: u64 = 16 << 20;
const ENVIRONMENT_PIECES: u64 = 64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Process {
    /// The cgroup that all its anonymous memory is charged to, if that is known.
    pub home: Key,
    pub peak: u64,
    /// When its program began, and the CPU time of its first thread by then.
    pub since: u64,
    pub cpu_before: u64,
    pub exec_id: u32,
    pub did_exec: u8,
    /// Its cgroup began with it.
    pub is_first: u8,
    pub sent_environment: u8,
    pub padding: u8,
    pub name: Name,
    pub image: Image,
}

#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(16_384, 0);

/// An entry is larger than the stack, so a new one starts as a copy of this.
static BLANK: Process = zeroed();

/// The entry of the current process, made anew from the program that it runs.
#[inline(always)]
pub fn describe_current() -> Option<&'static mut Process> {
    let pid = Task::current().pid();
    (describe(pid) != 0).then(|| PROCESSES.entry(pid))?
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn describe(pid: u32) -> u64 {
    // This fails if the entry is there already, which is as good.
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit the stack")]
    let _ = PROCESSES.insert(pid, &BLANK, BPF_NOEXIST.into());
    let Some(process) = PROCESSES.entry(pid) else { return 0 };
    let task = Task::current();
    (process.exec_id, process.since) = (task.exec_id(), task.start());
    task.leader().write_name(&mut process.name);
    task.mm().write_args(&mut process.image);
    task.mm().write_executable(&mut process.image);
    1
}

/// The entry that describes a process's program: its own, or that of the parent that it copies.
#[inline(always)]
pub fn program_of(task: Task) -> Option<&'static mut Process> {
    let inherited =
        || PROCESSES.entry(task.parent().pid()).filter(|parent| parent.exec_id == task.exec_id());
    PROCESSES.entry(task.pid()).or_else(inherited)
}

/// The current process's anonymous memory, if it is all charged to this cgroup.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn home_anon(key: Key) -> i64 {
    let task = Task::current();
    match PROCESSES.entry(task.pid()) {
        Some(process) if process.home == key => task.mm().anon() as i64,
        _ => 0,
    }
}

/// Raises the current process's peak.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_size(key: Key, clearing: u64) -> u64 {
    let task = Task::current();
    let mm = task.mm();
    // A vfork child runs in its parent's memory. An exiting process must get no new entry.
    if mm.0 == 0 || mm == task.parent().mm() || task.live_threads() == 0 {
        return 0;
    }
    let process = match PROCESSES.entry(task.pid()) {
        Some(process) => process,
        None => {
            let Some(process) = describe_current() else { return 0 };
            if task.parent().memcg() == task.memcg() {
                process.home = key;
            }
            process
        }
    };
    process.peak = process.peak.max(mm.anon() + mm.shmem() + clearing);
    if process.peak >= RANK_BYTES && process.sent_environment == 0 {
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

/// Returns the offset of the next piece, or `u64::MAX` if there was no room.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_piece(key: Key, start: u64, offset: u64, total: u64) -> u64 {
    let len = (total - offset).min(4096);
    let sent = send(Urgency::Optional, |piece: &mut Environment| {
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
    let peak = final_peak(task, PROCESSES.entry(task.pid()).map_or(0, |process| process.peak));
    let fill = |row: &mut Resident| {
        write_who(&mut row.who, task);
        (row.occasion, row.anon, row.shmem, row.peak) = (occasion, mm.anon(), mm.shmem(), peak);
    };
    let sent = if occasion == occasion::OOM {
        send(Urgency::Scene, fill)
    } else {
        send(Urgency::Optional, fill)
    };
    sent.into()
}

/// The process after this one in a round that began at `first`, or 0.
#[inline(always)]
pub fn next_in_round(task: u64, first: u64) -> u64 {
    Task(task).next_process().map_or(0, |Task(next)| if next == first { 0 } else { next })
}
