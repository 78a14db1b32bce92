//! Where `explain` and `report` find events.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::geteuid;
use oomtrace_core::{
    analysis::{
        claims, note_earlier,
        select::{self, Filter, Selection},
    },
    event::{Event, JobRef, Text},
};

use crate::{
    daemon::client::{self, NoDaemon, Query},
    history::{Found, export, logs},
    host::{self, slurm::controller},
};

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

    /// What is on record of the one job that the id and the filter mean.
    pub fn job(&self, job: &JobRef, filter: &Filter) -> Result<Selection> {
        let Found { mut events, unread } = match self.from.is_empty() {
            true => self.on_this_machine(job, filter)?,
            false => logs::job(&self.from, job)?,
        };
        let records = controller::records(&claims::open(&events, job));
        claims::settle(&mut events, &records);
        let mut selection = Selection::of(job, filter, events);
        selection.unread = unread;
        if let Some((owner, name)) = selection.likeness().filter(|_| self.from.is_empty()) {
            let mut like =
                none_without_daemon(client::ask(&Query::Like { owner, name: name.clone() }))?;
            like.extend(self.export.iter().flat_map(|dir| export::latest(dir, owner)));
            select::once(&mut like);
            note_earlier(&mut selection.events, &like);
        }
        Ok(selection)
    }

    fn on_this_machine(&self, job: &JobRef, filter: &Filter) -> Result<Found> {
        let here = none_without_daemon(client::ask(&Query::Job(job.without_step())))?;
        let Some(dir) = &self.export else { return Ok(Found { events: here, unread: Vec::new() }) };
        let exported = believed_folder(dir, job, filter, &here)
            .and_then(|uid| uid.map(|uid| export::read(dir, uid, job)).transpose());
        let mut found = match exported {
            Ok(found) => found.unwrap_or_default(),
            Err(error) if here.is_empty() => return Err(error),
            Err(error) => {
                log::warn!("{error:#}; going on with this node's history");
                Found { events: Vec::new(), unread: vec![(*dir.to_string_lossy()).into()] }
            }
        };
        // Of two copies of an event the first is kept, and only the daemon's cannot have been altered.
        found.events.splice(..0, here);
        Ok(found)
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

/// The user whose export folder to read. Users can put anything in their own, so root reads only
/// that of the job's owner, as this node's history or Slurm names them.
fn believed_folder(
    dir: &Path,
    job: &JobRef,
    filter: &Filter,
    here: &[Event],
) -> Result<Option<u32>> {
    if !geteuid().is_root() {
        return Ok(Some(geteuid().as_raw()));
    }
    if filter.owner.is_some() {
        return Ok(filter.owner);
    }
    let claimants = export::claimants(dir, job)?;
    let seen =
        here.iter().rev().filter(|event| event.job_id() == Some(job.id)).find_map(Event::uid);
    let by_slurm = || controller::records(&[job.id].into()).first().map(|record| record.owner);
    let is_disputed = claimants.iter().any(|&uid| Some(uid) != seen);
    let owner = is_disputed.then(by_slurm).flatten().or(seen);
    if let (None, &[uid]) = (owner, &claimants[..]) {
        log::warn!(
            "Slurm does not say whose job {} is, so this rests on the files of user {uid}, who can change them",
            job.id
        );
        return Ok(Some(uid));
    }
    for uid in claimants.iter().filter(|&&uid| Some(uid) != owner).take(3) {
        log::warn!(
            "user {uid} has files for a job {}, which nothing shows to be theirs: add --user {uid} to read them",
            job.id
        );
    }
    Ok(owner)
}

/// A login node has no daemon.
fn none_without_daemon(answer: Result<Vec<Event>>) -> Result<Vec<Event>> {
    answer.or_else(|error| if error.is::<NoDaemon>() { Ok(Vec::new()) } else { Err(error) })
}

/// Where Slurm says that the job ran, unless that is only here.
pub fn ran_elsewhere(job: &JobRef) -> Option<Text> {
    controller::nodes(job).filter(|nodes| host::local().name.split('.').next() != Some(nodes))
}
