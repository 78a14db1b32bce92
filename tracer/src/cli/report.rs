//! `oomtrace report`

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use oomtrace_core::{
    analysis::Tier,
    event::{Event, JobRef},
    render::{self, Question},
};

use super::sources::{CANNOT_TELL, Sources, print_json, print_text, ran_elsewhere};
use crate::host;

/// Show a job's true peaks by step, task and command, and the memory to ask for
#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 for a report, 2 for an error, 3 for an unknown job.")]
pub struct Args {
    /// A job or an array, such as 123, 123_7 or 123+1
    job: Option<JobRef>,
    /// Print the task_end, step_end and job_end events, and snapshots of what still runs
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let job = args.job.or_else(|| args.sources.take_trailing_job());
    let job = job.context("which job? Give its id, as in `oomtrace report 123`")?;
    let events = args.sources.job(&job)?;
    let is_known = events.iter().any(Event::in_a_job);
    if args.json {
        print_json(events.iter().filter(|e| Tier::of(e).is_some() && job.covers_step(e)))?;
    } else if is_known {
        print_text(&render::report(&events, &host::render_context()))?;
    } else {
        let question = Question { job: &job, said: &[], ran_on: ran_elsewhere(&job) };
        print_text(&render::no_record("report", &question))?;
    }
    Ok(if is_known { ExitCode::SUCCESS } else { CANNOT_TELL.into() })
}
