//! `oomtrace explain --check`, with which a job script asks about its own job.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use oomtrace_core::{
    analysis::{
        Doubt, Verdict,
        select::{Reach, Selection},
    },
    event::JobRef,
    render::{self, Leads},
};

use super::{pick::Pick, print::CANNOT_TELL, sources::Sources};
use crate::{
    daemon::client::{self, Query},
    host,
};

/// A shell's status for a death by SIGKILL, which workflow managers take for a lack of memory.
const KILLED: u8 = 137;

pub fn run(sources: &Sources, pick: &Pick) -> Result<ExitCode> {
    let job: Option<JobRef> = env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok());
    let job = job.context("this is not a Slurm job: SLURM_JOB_ID has no job's id")?;
    let cannot_tell = || format!("cannot tell whether job {job} lost a process for memory");
    let filter = pick.filter_for(&job, Reach::Job);
    let selection = sources.job(&job, &filter).with_context(cannot_tell)?;

    let reason = match Verdict::of(&selection) {
        Verdict::Killed => {
            let text = render::answer(&selection, &Leads::default(), &host::render_context());
            // The status must tell of the kill even where the text cannot be written.
            _ = anstream::AutoStream::auto(io::stderr()).write_all(text.as_bytes());
            return Ok(KILLED.into());
        }
        Verdict::Spared | Verdict::Open(Doubt::Running | Doubt::NoEnd { .. })
            if has_other_nodes(&selection) =>
        {
            "none is known, but only this one of its nodes can be asked".into()
        }
        Verdict::Spared | Verdict::Open(Doubt::Running) => return Ok(ExitCode::SUCCESS),
        Verdict::Open(Doubt::Unwatched { node }) => format!("{node} was not watched throughout"),
        Verdict::Open(_) => format!("`oomtrace explain {job}` says why"),
        Verdict::Unknown => {
            // The sources pass over a missing daemon, since a login node has none.
            client::ask(&Query::Job(job.clone())).with_context(cannot_tell)?;
            "there is no record of it here".into()
        }
    };
    log::warn!("{}: {reason}", cannot_tell());
    Ok(CANNOT_TELL.into())
}

/// Their kills may come through the export folder, but their silence proves nothing.
fn has_other_nodes(selection: &Selection) -> bool {
    selection.events.iter().filter_map(|event| event.slurm.as_ref()?.node_count).any(|n| n > 1)
}
