//! `oomtrace usage`

use std::{
    io::Write,
    process::{self, ExitCode},
};

use anyhow::{Result, ensure};
use oomtrace_core::{event::JobRef, render};

use crate::{
    daemon::client,
    host::{
        self, Stamper,
        cgroup::Hierarchy,
        usage::{Detail, Subject, Usage},
    },
};

/// Show a running job's used memory, limit and headroom
#[derive(clap::Args)]
pub struct Args {
    /// A job or step on this node, such as 123, 123.batch or 123_7 [default: the caller's own]
    job: Option<JobRef>,
    /// The job, step and task that this process is in
    #[arg(long, conflicts_with = "job")]
    pid: Option<u32>,
    /// Print a snapshot event for each level
    #[arg(long)]
    json: bool,
}

pub fn run(Args { job, pid, json }: Args) -> Result<ExitCode> {
    let usage = Usage::new(Hierarchy::find()?);
    let subjects = match job {
        Some(job) => named(&usage, &job)?,
        None => around(&usage, pid)?,
    };
    let detail = if json { Detail::All } else { Detail::Table };
    let mut snapshots = Vec::from_iter(subjects.iter().filter_map(|it| usage.snapshot(it, detail)));
    ensure!(!snapshots.is_empty(), "the job has just ended: see its peak with oomtrace report");
    for job in snapshots.iter_mut().filter(|it| it.step().is_none()) {
        job.growth = job.job_id().and_then(client::growth);
    }
    let host = host::local();
    let text = if json {
        let mut stamper = Stamper::new(host);
        snapshots.into_iter().map(|event| stamper.stamp(event).to_line() + "\n").collect()
    } else {
        render::usage::levels(&host.name, &snapshots)
    };
    anstream::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn named(usage: &Usage, wanted: &JobRef) -> Result<Vec<Subject>> {
    let is_wanted = |step: &Subject| wanted.covers_step(&step.identity());
    let mut subjects = Vec::new();
    for job in jobs_named(usage, wanted) {
        let steps: Vec<_> = usage.parts(&job).into_iter().filter(is_wanted).collect();
        if wanted.step().is_none() || !steps.is_empty() {
            subjects.push(job);
        }
        for step in steps {
            let tasks = usage.parts(&step);
            subjects.push(step);
            subjects.extend(tasks);
        }
    }
    ensure!(
        !subjects.is_empty(),
        "job {wanted} is not running on this node: for one that has ended, try oomtrace report {}",
        wanted.without_step()
    );
    Ok(subjects)
}

/// A job's own id comes first, since any job can claim to be part of an array.
fn jobs_named(usage: &Usage, wanted: &JobRef) -> Vec<Subject> {
    let (exact, others): (Vec<_>, Vec<_>) =
        usage.jobs().into_iter().partition(|job| wanted.matches(&job.identity()));
    if !exact.is_empty() {
        return exact;
    }
    let claims: Vec<_> = others.iter().map(|job| usage.claims(job)).collect();
    let is_confirmed = claims.iter().any(|claim| wanted.matches(claim));
    let is_named =
        |claim| if is_confirmed { wanted.matches(claim) } else { wanted.may_match(claim) };
    others
        .into_iter()
        .zip(&claims)
        .filter_map(|(job, claim)| is_named(claim).then_some(job))
        .collect()
}

fn around(usage: &Usage, pid: Option<u32>) -> Result<Vec<Subject>> {
    let subjects = usage.around(pid.unwrap_or_else(process::id))?;
    let who = pid.map_or("this shell".into(), |pid| format!("process {pid}"));
    ensure!(
        !subjects.is_empty(),
        "{who} is in no job's memory cgroup: name a job, or see all of them with oomtrace top"
    );
    Ok(subjects)
}
