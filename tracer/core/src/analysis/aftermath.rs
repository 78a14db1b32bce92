//! What became of a job after a kill, and what failed in a job that had none.

use std::collections::HashSet;

use super::attempt::{Attempt, Tier};
use crate::event::{Action, Event, SenderKind, Text};

const SIGPIPE: u8 = 13;

/// What the events after a kill show of its job.
pub struct Aftermath<'a> {
    /// The end of the victim's task, unless that is the batch script.
    pub task: Option<&'a Event>,
    /// The end of the batch script.
    pub script: Option<&'a Event>,
    pub is_running: bool,
    /// For how long all that is left of it has been idle.
    pub idle_seconds: Option<u64>,
    /// The job went on as if nothing had happened, so its output may be incomplete.
    pub carried_on: bool,
}

impl<'a> Aftermath<'a> {
    pub fn of(kill: &Event, events: &'a [Event]) -> Self {
        let later = || {
            events.iter().filter(|event| {
                (event.job_id(), event.restarts()) == (kill.job_id(), kill.restarts())
                    && event.timestamp >= kill.timestamp
                    && event.in_a_job()
            })
        };
        let ends = || later().filter(|event| event.action() == Action::TaskEnd);
        let script = ends().find(|end| end.is_in_step("batch"));
        let task = ends().find(|end| place(end) == place(kill) && !end.is_in_step("batch"));
        let is_running = later()
            .any(|event| event.action() == Action::Snapshot && Tier::of(event) == Some(Tier::Job));
        let carried_on = is_running || task.into_iter().chain(script).any(succeeded);
        let idle_seconds = later().find_map(|event| event.idle_seconds);
        Self { task, script, is_running, idle_seconds, carried_on }
    }
}

/// Whether the victim was the first process of the task that ended.
pub fn ended_with(end: &Event, kill: &Event) -> bool {
    place(end) == place(kill) && pid(end) == pid(kill)
}

pub fn succeeded(end: &Event) -> bool {
    end.process.as_ref().is_some_and(|process| process.exit_code == Some(0))
}

fn place(event: &Event) -> (&str, Option<&Text>, Option<u32>) {
    (event.node_name(), event.step(), event.task())
}

fn pid(event: &Event) -> Option<u32> {
    event.process.as_ref().map(|process| process.pid)
}

/// The processes that ended badly for some other reason than memory.
pub struct Failures<'a> {
    /// One for each process, in time order.
    pub events: Vec<&'a Event>,
    /// Slurm ended at least one of them.
    pub by_slurm: bool,
    /// There are some, and no other process ended any.
    pub by_themselves: bool,
}

impl<'a> Failures<'a> {
    /// Whether anything failed, or Slurm cut the attempt short.
    pub fn ended_early(attempt: &Attempt) -> bool {
        attempt.events().any(is_failure)
    }

    /// A command that failed under `ulimit -v`, and that limit.
    pub fn under_address_limit(events: &[&'a Event]) -> Option<(&'a Text, u64)> {
        let mut commands = events.iter().flat_map(|event| &event.commands);
        commands.find_map(|command| Some((&command.name, command.address_limit_bytes?)))
    }

    pub fn among(events: &[&'a Event]) -> Self {
        let mut events: Vec<_> = events.iter().copied().filter(|event| is_failure(event)).collect();
        events.sort_by_key(|event| event.timestamp);
        // A task's first process has both a `process_exit` and a `task_end`.
        let mut seen = HashSet::new();
        events.retain(|event| seen.insert((event.node_name(), pid(event))));
        let by_slurm = events.iter().any(|event| is_from_slurm(event));
        let is_own =
            |event: &&Event| event.sender().is_none_or(|it| it.kind != SenderKind::Process);
        let by_themselves = !events.is_empty() && events.iter().all(is_own);
        Self { events, by_slurm, by_themselves }
    }
}

fn is_from_slurm(event: &Event) -> bool {
    event.process.as_ref().is_some_and(|process| process.caught_sigterm == Some(true))
        || event.sender().and_then(|sender| sender.name.as_deref()) == Some("slurmstepd")
}

/// Whether it tells of a failure. Slurm ends the extern step and a step's leftovers as a matter of
/// course, and a pipe's writer often outlives its reader.
fn is_failure(event: &Event) -> bool {
    let signal = event.exit.as_ref().map(|exit| exit.signal);
    let code = event.process.as_ref().and_then(|process| process.exit_code);
    match event.action() {
        _ if event.is_in_step("extern") => false,
        Action::TaskEnd => signal.is_some() || code > Some(0) || is_from_slurm(event),
        Action::ProcessExit => signal.is_some_and(|n| n != SIGPIPE) && !is_from_slurm(event),
        _ => false,
    }
}
