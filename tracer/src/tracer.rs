//! Runs the probes and folds their records into events.

use anyhow::{Result, bail};

use crate::{event::Event, size::Size};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Which exits of a job's processes to report
    #[arg(long, value_enum, default_value_t = Exits::Notable, env = "OOMTRACE_EXITS")]
    pub exits: Exits,
    /// The peak that makes a process's exit notable
    #[arg(long, value_name = "SIZE", default_value = "256M", env = "OOMTRACE_LARGE")]
    pub large: Size,
    /// Warn when used memory passes this share of a limit
    #[arg(long, value_name = "PERCENT", default_value_t = 90, env = "OOMTRACE_NEAR_LIMIT")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    pub near_limit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Exits {
    /// Deaths by signal, and large processes
    Notable,
    All,
}

/// What counts as a job.
#[derive(Clone, Debug)]
pub enum Scope {
    /// Slurm's jobs. Kills are reported anywhere on the node.
    Slurm,
    /// The cgroup of this name, at most 31 bytes long, with its children `task_N`. It may exist
    /// already. Nothing outside it is reported.
    Run(String),
}

pub struct Tracer {}

impl Tracer {
    /// Attaches the probes and picks up running jobs. The first event is `tracer_start`.
    /// Call it within a tokio runtime.
    pub fn start(_: &Options, _: Scope) -> Result<Self> {
        bail!("the tracer is not built yet")
    }

    /// Waits for events. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    /// The events of all that has happened up to now.
    pub fn drain(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// A `snapshot` of each running job whose `snapshot` is `wanted`, and of its steps and tasks.
    /// They are numbered apart, so that the stream has no gaps.
    pub fn snapshot(&mut self, _wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        Vec::new()
    }

    /// Gives an event of the caller's own the next place in the stream.
    pub fn stamp(&mut self, event: Event) -> Event {
        event
    }

    /// The last events, ending with `tracer_stop`.
    pub fn stop(self) -> Vec<Event> {
        Vec::new()
    }
}
