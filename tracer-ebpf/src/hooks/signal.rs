//! `signal_generate(signal, info, task, group, result)`. Interrupts are off here, so it only takes
//! notes: who sent a signal, and whom the kernel is about to mark as a victim.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::{Array, PerCpuArray},
    programs::RawTracePointContext,
};
use bytemuck::{Pod, Zeroable};
use tracer_common::record::{Sender, sender};

use crate::{
    kernel::{Entries, Task, now},
    scene::{ongoing, send_kill},
};

const SIGKILL: u32 = 9;
/// SIGCHLD, job control, SIGURG, SIGPROF and SIGWINCH: frequent, and not how processes die.
const HARMLESS: u64 = 0b111_1111 << 17 | 0b11 << 27;
const SLOTS: u32 = 8192;

/// The last SIGKILL that the kernel itself sent on this CPU. The OOM killer sends one and marks its
/// victim under one spin lock, so both happen on the same CPU.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelKill {
    pub from: u64,
    pub to: u64,
    pub time: u64,
}

#[map]
pub static KERNEL_KILL: PerCpuArray<KernelKill> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Sent {
    to_start: u64,
    to_pid: u32,
    signal: u32,
    sender: Sender,
}

/// The last signal to each process, by pid. A collision leaves a sender unknown.
#[map]
static SENT: Array<Sent> = Array::with_max_entries(SLOTS, 0);

#[raw_tracepoint]
fn on_signal(context: RawTracePointContext) {
    let (signal, info) = (context.arg::<u64>(0) as u32, context.arg::<u64>(1));
    if signal >= 32 || HARMLESS >> signal & 1 != 0 {
        return;
    }
    let (from, to) = (Task::current(), Task(context.arg(2)));
    // 0 stands for no information, and 1 or 2 for the kernel. Else it points to a `siginfo`.
    let kind = match info {
        0 if from != to => sender::PROCESS,
        0..=2 => sender::KERNEL,
        // SI_USER, SI_QUEUE and SI_TKILL
        _ if matches!(Task::signal_code(info), 0 | -1 | -6) => sender::PROCESS,
        _ => sender::KERNEL,
    };
    let was_delivered = context.arg::<u64>(4) as u32 == 0;
    if was_delivered {
        note_sender(to.0, signal, kind);
    }
    if signal == SIGKILL && matches!(info, 1 | 2) {
        if let Some(note) = KERNEL_KILL.entry(0) {
            *note = KernelKill { from: from.0, to: to.0, time: now() };
        }
        // Whoever shares a victim's memory, as a vfork child does, is killed and never marked.
        let shares = |pid, mm| u64::from(to.pid()) != pid && to.mm().0 == mm;
        if let Some(scene) = ongoing().filter(|scene| shares(scene.victim_pid, scene.victim_mm)) {
            blame_oom_killer(to);
            send_kill(to.0, scene.victim_pid);
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_sender(to: u64, signal: u32, kind: u64) -> u64 {
    let (from, to) = (Task::current(), Task(to));
    // Nothing that follows a SIGKILL matters.
    if sent_to(to, SIGKILL).is_some() {
        return 0;
    }
    let Some(sent) = SENT.entry(to.pid() % SLOTS) else { return 0 };
    let is_peer = kind == sender::PROCESS && from.uid() == to.uid() && from.memcg() == to.memcg();
    let kind = if is_peer { sender::PEER } else { kind };
    (sent.to_start, sent.to_pid, sent.signal) = (to.start(), to.pid(), signal);
    (sent.sender.kind, sent.sender.pid, sent.sender.uid) = (kind, from.pid(), from.uid());
    from.leader().write_name(&mut sent.sender.name);
    1
}

#[inline(always)]
fn sent_to(task: Task, signal: u32) -> Option<&'static mut Sent> {
    let pid = task.pid();
    SENT.entry(pid % SLOTS)
        .filter(|sent| sent.to_pid == pid && sent.signal == signal && sent.to_start == task.start())
}

#[inline(always)]
pub fn blame_oom_killer(victim: Task) {
    if let Some(sent) = sent_to(victim, SIGKILL) {
        sent.sender.kind = sender::OOM_KILLER;
    }
}

#[inline(always)]
pub fn sender_kind(task: Task, signal: u32) -> u64 {
    sent_to(task, signal).map_or(sender::UNKNOWN, |sent| sent.sender.kind)
}

#[inline(always)]
pub fn write_sender(to: &mut Sender, task: Task, signal: u32) {
    match sent_to(task, signal) {
        Some(sent) => *to = sent.sender,
        None => to.kind = sender::UNKNOWN,
    }
}
