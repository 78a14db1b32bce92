//! `oomtrace doctor`

mod trial;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use oomtrace_core::{
    event::{Finding, Status},
    render,
};

use crate::{
    host::{cgroup::Hierarchy, checks},
    trace::Options,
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
        trial::outgrow_the_limit();
        return Ok(ExitCode::SUCCESS);
    }
    let findings = examine(&args.tracer, !args.no_kill);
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

/// Every check that can be made. Call it before any thread is started, as `run::execute` needs.
fn examine(options: &Options, with_kill: bool) -> Vec<Finding> {
    let hierarchy = match Hierarchy::find() {
        Ok(hierarchy) => hierarchy,
        Err(error) => return vec![Finding::error("cgroups", &error)],
    };
    let mut findings = trial::probes(options);
    if with_kill && findings[0].status == Status::Ok {
        findings.push(trial::kill(options));
    }
    findings.extend(checks::all(hierarchy));
    findings
}
