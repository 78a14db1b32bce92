//! `oomtrace report`

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use oomtrace_core::{
    analysis::{Tier, select::Reach},
    event::JobRef,
    render::{self, Leads},
};

use super::{
    pick::Pick,
    print::{CANNOT_TELL, print_advised, print_text},
    sources::{Sources, ran_elsewhere},
};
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
    /// Print only the option to submit it with next time, or nothing where there is no advice
    #[arg(long, conflicts_with = "json")]
    request: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    pick: Pick,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let job = args.job.or_else(|| args.sources.take_trailing_job());
    let job = job.context("which job? Give its id, as in `oomtrace report 123`")?;
    let selection = args.sources.job(&job, &args.pick.filter_for(&job, Reach::Submission))?;
    let advice = || render::advice(&selection, &host::render_context());
    if args.request {
        print_text(
            &advice().and_then(|it| it.option).map_or(String::new(), |it| format!("{it}\n")),
        )?;
    } else if args.json {
        let summaries = selection.events.iter().filter(|event| Tier::of(event).is_some());
        print_advised(summaries.filter(|event| job.covers_step(event)), advice())?;
    } else {
        let ran_on = (!selection.is_known()).then(|| ran_elsewhere(&job)).flatten();
        let leads = Leads { said: &[], ran_on };
        print_text(&render::report_on(&selection, &leads, &host::render_context()))?;
    }
    Ok(if selection.is_known() { ExitCode::SUCCESS } else { CANNOT_TELL.into() })
}
