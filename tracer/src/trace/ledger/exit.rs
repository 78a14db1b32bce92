//! Notes how a task's first process ended, and makes a `process_exit` of an end that is notable.

use oomtrace_core::event::{Action, Event, Exit, Memory, Process, Sender, SenderKind};
use tracer_common::record::{self, sender};

use super::Ledger;
use crate::{
    host::slurm::path::Role,
    trace::probe::record::{name, path},
};

impl Ledger {
    pub(super) fn exit(&mut self, time: u64, exit: &record::Exit) {
        let signal = (exit.status & 0x7f) as u8;
        let is_from_slurm =
            exit.sender.kind == sender::PROCESS && &*name(&exit.sender.name) == "slurmstepd";
        let process = Process {
            caught_sigterm: (signal == 0 && is_from_slurm).then_some(true),
            executable: path(&exit.executable),
            exit_code: (signal == 0).then_some((exit.status >> 8) as u8),
            ..self.process(&exit.who)
        };
        let death = (signal != 0).then(|| Exit { signal, sender: sender_of(&exit.sender) });
        let Some(cgroup) = self.tree.cgroups.get_mut(&exit.who.key) else { return };
        if cgroup.place.role == Role::Task
            && cgroup.first_pid.take_if(|pid| *pid == process.pid).is_some()
        {
            cgroup.first_exit = Some((process.clone(), death.clone()));
        }
        // Slurm ends every job by killing the `sleep` that keeps its extern step open.
        let is_slurms = exit.who.uid == 0
            && cgroup.place.step.as_deref() == Some("extern")
            && &*process.name == "sleep";
        if exit.peak >= self.machine.large_bytes || (death.is_some() && !is_slurms) {
            let mut event = self.event(Action::ProcessExit, time, exit.who.key);
            event.memory = Some(Memory { peak_bytes: Some(exit.peak), ..Memory::default() });
            event.event.start = Some(self.clock.wall(exit.who.start));
            event.oomtrace.complete = (exit.who.start < self.machine.start).then_some(false);
            self.events.push(Event { process: Some(process), exit: death, ..event });
        }
    }
}

fn sender_of(sent: &record::Sender) -> Option<Sender> {
    let kernel = |kind| Sender { kind, pid: None, name: None, user: None };
    match sent.kind {
        sender::OOM_KILLER => Some(kernel(SenderKind::OomKiller)),
        sender::KERNEL => Some(kernel(SenderKind::Kernel)),
        sender::PROCESS | sender::PEER => Some(Sender {
            kind: SenderKind::Process,
            pid: Some(sent.pid),
            name: Some(name(&sent.name)),
            user: Some(sent.uid.into()),
        }),
        _ => None,
    }
}
