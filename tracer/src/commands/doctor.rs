use std::{io::Write, process::ExitCode};

use anyhow::Result;

use crate::{
    doctor::{self, Status},
    render,
    tracer::Options,
};

/// Say what works on this node, what does not, and the remedy
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
    /// Leave out the test kill, which shows in the kernel's log
    #[arg(long)]
    no_kill: bool,
    #[arg(long, hide = true)]
    be_the_victim: bool,
    #[command(flatten, next_help_heading = "Options of the tracer that is tried")]
    tracer: Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.be_the_victim {
        doctor::outgrow_the_limit();
        return Ok(ExitCode::SUCCESS);
    }
    let findings = doctor::examine(&args.tracer, !args.no_kill);
    let mut out = anstream::stdout().lock();
    if args.json {
        for finding in &findings {
            writeln!(out, "{}", serde_json::to_string(finding)?)?;
        }
    } else {
        write!(out, "{}", render::doctor::findings(&findings))?;
    }
    let failed = findings.iter().any(|finding| finding.status == Status::Failed);
    Ok(u8::from(failed).into())
}
