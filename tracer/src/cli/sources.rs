//! Where `explain` and `report` find events, and how they print.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use nix::unistd::geteuid;
use oomtrace_core::{
    analysis::select,
    event::{Event, JobRef, Text},
};

use crate::{
    daemon::client::{self, NoDaemon, Query},
    history::{export, logs},
    host::{self, slurm},
};

/// The exit status for a job that is unknown, still running or not watched throughout.
pub const CANNOT_TELL: u8 = 3;

#[derive(clap::Args)]
pub struct Sources {
    /// Read JSON events from these files or folders, gathered from any number of nodes
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub from: Vec<PathBuf>,
    /// Also look in the folder that the nodes' daemons export to
    #[arg(long, value_name = "DIR", env = "OOMTRACE_EXPORT")]
    export: Option<PathBuf>,
}

impl Sources {
    /// In `--from logs 123` the job looks like one more path. This takes it back.
    pub fn take_trailing_job(&mut self) -> Option<JobRef> {
        let [_, .., last] = &self.from[..] else { return None };
        let job = last.to_str().filter(|_| !last.exists())?.parse().ok()?;
        self.from.pop();
        Some(job)
    }

    /// The job's events and those that say when it was watched, each once and in order of time.
    pub fn job(&self, job: &JobRef) -> Result<Vec<Event>> {
        let mut events;
        if self.from.is_empty() {
            events = none_without_daemon(client::ask(&Query::Job(job.without_step())))?;
            match self.export.as_ref().map(|dir| export::read(dir, job)).transpose() {
                Ok(exported) => events.extend(exported.into_iter().flatten()),
                Err(error) if events.is_empty() => return Err(error),
                Err(error) => log::warn!("{error:#}; going on with this node's history"),
            }
        } else {
            events = logs::job(&self.from, job)?;
        }
        select::once(&mut events);
        select::of_the_owner(&mut events, job.id);
        events.sort_by_key(|event| event.timestamp);
        Ok(events)
    }

    /// The caller's kills on this node, and those that any node has exported for them.
    pub fn recent_kills(&self) -> Result<Vec<Event>> {
        let here = client::ask(&Query::RecentKills);
        let Some(dir) = &self.export else { return here };
        let mut kills = none_without_daemon(here)?;
        let own = dir.join(geteuid().to_string());
        if own.exists() {
            logs::kills(&[own], |kill| kills.push(kill))?;
        }
        select::once(&mut kills);
        Ok(kills)
    }
}

/// A login node has no daemon.
fn none_without_daemon(answer: Result<Vec<Event>>) -> Result<Vec<Event>> {
    answer.or_else(|error| if error.is::<NoDaemon>() { Ok(Vec::new()) } else { Err(error) })
}

/// Where Slurm says that the job ran, unless that is only here.
pub fn ran_elsewhere(job: &JobRef) -> Option<Text> {
    slurm::nodes::of(job).filter(|nodes| host::local().name.split('.').next() != Some(nodes))
}

/// A reader that has seen enough must not turn the exit status into that of another answer.
fn ignore_closed_pipe(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn print_text(text: &str) -> Result<()> {
    ignore_closed_pipe(anstream::stdout().write_all(text.as_bytes()))
}

pub fn print_json<'a>(events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
    let mut out = io::stdout().lock();
    ignore_closed_pipe(
        events.into_iter().try_for_each(|event| writeln!(out, "{}", event.to_line())),
    )
}
