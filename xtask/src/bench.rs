//! Builds the binary that is shipped and its benchmark, and runs that as root or in a guest.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{
    arch::Arch,
    boot,
    build::{Build, Programs, portable_cargo},
    guest,
    image::Image,
    setup,
    shell::{Run, as_root},
};

#[derive(clap::Args)]
pub struct Options {
    /// Run in this guest, where counts hold and times do not.
    #[arg(long, value_name = "NAME", value_parser = guest::names())]
    node: Option<String>,
    #[command(flatten)]
    build: Build,
    /// Rows to measure, and the benchmark's own options; `-- --help` lists them
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(Options { node, build, arguments }: &Options) -> Result<bool> {
    let guest = node.as_deref().and_then(guest::named);
    let arch = guest.map_or_else(Arch::of_this_machine, |guest| Ok(guest.arch))?;
    let programs = build.portable(arch)?;
    let benchmark = build_like(&programs, arch)?;
    let Some(guest) = guest else {
        setup::for_benchmarks()?;
        let mut command = as_root(benchmark);
        return Ok(command
            .arg("--binary")
            .arg(programs.oomtrace)
            .args(arguments)
            .status()?
            .success());
    };
    let script = format!("cost --binary /opt/lab/oomtrace {}", arguments.join(" "));
    let programs = Programs { benchmark: Some(benchmark), ..programs };
    boot::run(guest, &Image::of(guest)?, &programs, &script, |line| println!("{line}"))
}

/// Cargo puts a hash in a benchmark's name, and tells it only in its messages.
fn build_like(programs: &Programs, arch: &Arch) -> Result<PathBuf> {
    setup::for_building()?;
    let mut build = portable_cargo(arch)?;
    build.args(["--bench", "cost", "--message-format=json-render-diagnostics"]);
    build.args(programs.folder.ends_with("release").then_some("--release"));
    let mut benchmark = None;
    build.each_line(|line| {
        let message: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        if message["target"]["name"] == "cost" {
            benchmark = message["executable"].as_str().map(PathBuf::from);
        }
    })?;
    benchmark.context("the benchmark did not build")
}
