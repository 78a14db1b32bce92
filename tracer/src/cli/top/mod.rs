//! `oomtrace top`

mod display;
mod navigation;
mod terminal;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;

use self::display::Top;
use crate::host::{cgroup::Hierarchy, usage::Usage};

/// Show every job on this node, live, nearest to its limit first
#[derive(clap::Args)]
pub struct Args {
    /// Seconds between refreshes
    #[arg(short = 'd', long, value_name = "SECONDS", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    interval: u16,
    /// Print everything once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut top = Top::new(Usage::new(Hierarchy::find()?));
    if args.once || !io::stdout().is_terminal() {
        top.print()?;
    } else {
        top.show(Duration::from_secs(args.interval.into()))?;
    }
    Ok(ExitCode::SUCCESS)
}
