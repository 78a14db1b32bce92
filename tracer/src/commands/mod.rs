//! The command line. A command only wires the other modules together.

mod daemon;
mod doctor;
mod epilog;
mod explain;
mod report;
mod run;
mod top;
mod usage;
mod watch;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};
use log::LevelFilter;

use crate::text::Text;

/// The exit status of every error.
const ERROR: u8 = 2;

/// Explains out-of-memory kills in Slurm jobs
#[derive(Parser)]
#[command(name = "oomtrace", version)]
pub struct Cli {
    /// Show diagnostics, those of the probes too
    #[arg(short, long, global = true, env = "OOMTRACE_VERBOSE")]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Explain(explain::Args),
    Report(report::Args),
    Usage(usage::Args),
    Top(top::Args),
    Watch(watch::Args),
    Daemon(daemon::Args),
    Run(run::Args),
    Doctor(doctor::Args),
    Epilog(epilog::Args),
}

pub fn main() -> ExitCode {
    let Cli { verbose, command } = Cli::parse();
    start_logging(verbose);
    let outcome = match command {
        Command::Explain(args) => explain::run(args),
        Command::Report(args) => report::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Top(args) => top::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Daemon(args) => daemon::run(args),
        Command::Run(args) => run::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Epilog(args) => epilog::run(args),
    };
    match outcome {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(ERROR)
        }
    }
}

/// Each diagnostic is one line on standard error, whatever names it quotes.
fn start_logging(verbose: bool) {
    use io::Write;
    let level = if verbose { LevelFilter::Debug } else { LevelFilter::Warn };
    env_logger::Builder::new()
        .filter_module("oomtrace", level)
        .filter_module("tracer_ebpf", level)
        .format(|out, record| writeln!(out, "oomtrace: {}", Text::from(record.args().to_string())))
        .init();
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
