//! `oomtrace daemon`

use std::process::ExitCode;

use anyhow::Result;

use crate::daemon;

/// Trace this node, keep its history and answer its users (root)
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: daemon::Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(daemon::run(args.options));
    // A caller who is slow to read an answer must not delay the exit.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}
