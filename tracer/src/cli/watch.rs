//! `oomtrace watch`

use std::{pin::pin, process::ExitCode};

use anyhow::Result;
use oomtrace_core::event::{Event, JobRef};

use crate::{
    daemon::outputs::stream::{self, Format, Stream},
    trace::{self, Checkpoint, Target, Tracer},
};

/// Trace this node in the foreground, and write no file (root)
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON event a line
    #[arg(long)]
    json: bool,
    /// Show only this job or step, such as 123, 123.0 or 123_7
    #[arg(long, value_name = "ID")]
    job: Option<JobRef>,
    /// Include the arguments of commands, which can hold secrets
    #[arg(long)]
    args: bool,
    #[command(flatten)]
    tracer: trace::Options,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<ExitCode> {
    let mut interrupted = pin!(stream::interrupted()?);
    let mut reader_gone = pin!(stream::reader_gone());
    let stream = Stream::start(Format { json: args.json, args: args.args })?;
    let mut tracer = Tracer::start(&args.tracer, Target::Slurm, Checkpoint::default())?;
    let show = |events: Vec<Event>| {
        let wanted = |event: &Event| {
            event.is_about_tracer() || args.job.as_ref().is_none_or(|job| job.covers(event))
        };
        events.into_iter().filter(wanted).for_each(|event| stream.send(event));
    };
    let outcome = loop {
        tokio::select! {
            events = stream.next(&mut tracer) => match events {
                Ok(events) => show(events),
                Err(error) => break Err(error),
            },

            _ = &mut interrupted => break Ok(ExitCode::SUCCESS),
            _ = &mut reader_gone => break Ok(ExitCode::SUCCESS),
        }
    };
    show(tracer.drain());
    stream.state_losses(&mut tracer);
    show(tracer.stop());
    stream.close();
    outcome
}
