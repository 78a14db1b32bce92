//! `oomtrace run`

mod execute;
mod signals;
mod task;

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::Result;
use oomtrace_core::{
    event::{Action, Event, Size},
    render,
};

use self::task::{Account, CannotStart};
use crate::{daemon::outputs::stream::Format, host, trace::Options};

pub(super) use self::{execute::execute, task::Plan};

/// Run a command under a memory limit with no Slurm, then explain and report
#[derive(clap::Args)]
pub struct Args {
    /// The limit for all tasks together, such as 4G or 4000M; 0 is the node's whole memory
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    mem: Size,
    /// How many copies to run; each finds its number in OOMTRACE_TASK
    #[arg(short = 'n', long = "ntasks", value_name = "TASKS", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    tasks: u32,
    /// Write events to standard error as they happen, in place of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tracer: Options,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(Args { mem, tasks, json, tracer, mut command }: Args) -> Result<ExitCode> {
    let limit = host::local().memory_bytes.filter(|_| mem.0 == 0).map_or(mem, Size);
    let program = command.remove(0);
    let plan = Plan { limit, tasks, program, args: command, account: Account::behind_sudo()? };
    let mut events = Vec::new();
    let take = |event| if json { print_line(&event) } else { events.push(event) };
    let statuses = match execute(&plan, &tracer, take) {
        Ok(statuses) => statuses,
        Err(error) => {
            let error = error.downcast::<CannotStart>()?;
            log::error!("{error}");
            return Ok(error.status().into());
        }
    };
    if !json {
        // The command's status matters more than a standard error that has been closed.
        print_text(&events).ok();
    }
    Ok(statuses.into_iter().map(as_a_shell_has_it).max().unwrap_or(0).into())
}

/// In one write, so that the command's own output cannot split the line.
fn print_line(event: &Event) {
    let line = Format { json: true, args: false }.public(event).to_line() + "\n";
    io::stderr().write_all(line.as_bytes()).ok();
}

fn print_text(events: &[Event]) -> io::Result<()> {
    let (mut out, context) = (anstream::stderr().lock(), host::render_context());
    if events.iter().any(|event| event.action() == Action::OomKill) {
        write!(out, "\n{}", render::explanation(events, &context))?;
    }
    write!(out, "\n{}", render::report(events, &context))
}

fn as_a_shell_has_it(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
