//! Runs a command under a limit with no Slurm, and traces it.

use std::process::{self, ExitStatus};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use oomtrace_core::event::Event;
use tokio::process::Child;

use super::{
    signals::Signals,
    task::{self, Plan},
};
use crate::{
    host::{cgroup::Hierarchy, sandbox::Sandbox, slurm::path::run_name},
    trace::{Checkpoint, Options, Target, Tracer},
};

/// Hands over each event as it comes, and returns how each task ended. Call it before any thread
/// is started, since one that does not block the signals would die of them.
pub fn execute(
    plan: &Plan,
    options: &Options,
    mut take: impl FnMut(Event),
) -> Result<Vec<ExitStatus>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let signals = Signals::catch()?;
        let name = run_name(process::id());
        let mut tracer = Tracer::start(options, Target::Run(name.clone()), Checkpoint::default())?;
        let sandbox = Sandbox::create(Hierarchy::find()?, &name, plan.limit)?;
        if sandbox.lacks_room_for(plan.limit) {
            tracer.wait_for_victims();
        }
        let start = |task| task::start(plan, task, sandbox.add_task(task)?, signals.old_mask());
        let mut tasks: Vec<Child> = (0..plan.tasks).map(start).collect::<Result<_>>()?;
        // If the caller's own limit fills, this must outlive it. Not every root is allowed that.
        std::fs::write("/proc/self/oom_score_adj", "-1000").ok();

        let mut statuses = Vec::new();
        while let Some(task) = tasks.get_mut(statuses.len()) {
            tokio::select! {
                status = task.wait() => statuses.push(status?),
                signal = signals.next() => pass_on(signal?, &tasks),
                events = tracer.next() => events?.into_iter().for_each(&mut take),
            }
        }
        // The tracer has its last word on a cgroup when it is removed.
        drop(sandbox);
        tracer.stop().into_iter().for_each(take);
        Ok(statuses)
    })
}

fn pass_on(signal: Signal, tasks: &[Child]) {
    // A task has no id once it has been waited for, so its pid cannot be another's by now.
    for pid in tasks.iter().filter_map(Child::id) {
        kill(Pid::from_raw(pid as i32), signal).ok();
    }
}
