//! The command line. Each command reads its arguments, calls the other layers and prints.

mod check;
mod daemon;
mod defaults;
mod diagnostics;
mod doctor;
mod epilog;
mod explain;
mod pick;
mod print;
mod report;
mod run;
mod sources;
mod top;
mod usage;
mod watch;

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand, builder::BoolishValueParser};

/// The exit status of every error.
const ERROR: u8 = 2;

/// Explains out-of-memory kills in Slurm jobs
#[derive(Parser)]
#[command(name = "oomtrace", version)]
pub struct Cli {
    /// Show diagnostics, those of the probes too
    #[arg(short, long, global = true, env = "OOMTRACE_VERBOSE")]
    #[arg(value_parser = BoolishValueParser::new())]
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
    // SAFETY: no other thread has been started yet.
    unsafe { defaults::load() };
    let Cli { verbose, command } = Cli::parse();
    let _detached = if matches!(command, Command::Watch(_) | Command::Daemon(_)) {
        Some(diagnostics::start_detached(verbose))
    } else {
        diagnostics::start(verbose);
        None
    };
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

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
