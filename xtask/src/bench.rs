//! Builds the benchmarks of cost and of advice, and runs them as root or in a guest.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::{
    arch::Arch,
    boot::{self, Image},
    build::{Build, Programs, portable_cargo},
    guest, setup,
    shell::{Run, as_root, target, workspace},
};

const ADVICE: &str = "advice";

#[derive(clap::Args)]
pub struct Options {
    /// Run in this guest, where counts hold and times do not.
    #[arg(long, value_name = "NAME", value_parser = guest::names())]
    node: Option<String>,
    #[command(flatten)]
    build: Build,
    /// Rows to measure, and the benchmark's own options; `-- --help` lists them. The row `advice`
    /// comes last, with options of its own; `advice --help` lists those
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// Resubmits real programs as advised until they pass
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench advice")]
struct Advice {
    /// Use the programs that the advice was not tuned on
    #[arg(long)]
    held_out: bool,
    /// Decides which program starts how far short of its need
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Only the programs whose name contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

pub fn run(Options { node, build, arguments }: &Options) -> Result<bool> {
    let start = arguments.iter().position(|word| word == ADVICE);
    ensure!(start.is_none() || node.is_none(), "the row `{ADVICE}` does not run in a guest");
    let (for_cost, for_advice) = arguments.split_at(start.unwrap_or(arguments.len()));
    let is_every_row = arguments.is_empty() && node.is_none();
    let advice = (start.is_some() || is_every_row).then(|| Advice::parse_from(for_advice));

    let mut succeeded = start == Some(0) || measure_cost(node.as_deref(), build, for_cost)?;
    if let Some(advice) = advice {
        succeeded &= advice.measure(build)?;
    }
    Ok(succeeded)
}

fn measure_cost(node: Option<&str>, build: &Build, arguments: &[String]) -> Result<bool> {
    let guest = node.and_then(guest::named);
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

impl Advice {
    fn measure(&self, build: &Build) -> Result<bool> {
        let name = if self.held_out { "held-out" } else { "tuning" };
        let set = workspace().join("tests/corpus").join(name);
        // Each line has a program or a file, and the Debian package that brings it.
        let packages = fs::read_to_string(set.join("packages"))?;
        setup::programs(&Vec::from_iter(packages.lines().filter_map(|it| it.split_once(' '))))?;
        setup::for_native_scenarios()?;
        let programs = build.for_this_machine()?;

        let logs = target().join("lab").join(ADVICE);
        as_root("rm").arg("-rf").arg(&logs).run()?;
        println!("\n{ADVICE}: Resubmissions until a program passes; logs in {}", logs.display());
        let mut corpus = as_root("env");
        corpus.arg(format!("CORPUS_SET={}", set.display()));
        corpus.arg(format!("CORPUS_SEED={}", self.seed));
        corpus.arg(format!("CORPUS_FILTERS={}", self.filters.join(" ")));
        corpus.arg(programs.folder.join("corpus")).arg("--binary").arg(programs.oomtrace);
        Ok(corpus.arg("--logs").arg(logs).status()?.success())
    }
}
