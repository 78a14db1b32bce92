//! Sets a machine up, and builds, shows and tests oomtrace on it.

mod arch;
mod bench;
mod boot;
mod build;
mod demo;
mod dist;
mod guest;
mod image;
mod setup;
mod shell;
mod tally;
mod test;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use boot::Image;
use build::Build;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, and build target/release/oomtrace
    Build,
    /// Show a real kill of one task among four, explained
    Demo {
        /// Use this `oomtrace` and build nothing
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
    /// Build a .deb, an .rpm and a tarball for x86-64 and for arm64, in target/dist
    Dist(Build),
    /// Check formatting, lints, unit tests and scenarios
    Test(test::Options),
    /// Measure the cost to jobs beside the alternatives, and the speed of each command
    Bench(bench::Options),
    /// Run a shell command as root in a guest, with `oomtrace` and `workload` at hand
    Guest {
        #[arg(value_parser = guest::names())]
        node: String,
        command: String,
        #[command(flatten)]
        build: Build,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<bool> {
    match task {
        Task::Build => build::release().map(|binary| println!("Built {}", binary.display()))?,
        Task::Demo { binary } => demo::run(&binary.map_or_else(build::release, Ok)?)?,
        Task::Dist(build) => dist::run(&build)?,
        Task::Test(options) => return test::run(&options),
        Task::Bench(options) => return bench::run(&options),
        Task::Guest { node, command, build } => {
            let guest = guest::named(&node).expect("clap has checked the name");
            let (programs, image) = (build.portable(guest.arch)?, Image::of(guest)?);
            return boot::run(guest, &image, &programs, &command, |line| println!("{line}"));
        }
    }
    Ok(true)
}
