//! Formatting, lints, unit tests, and the scenarios on each node.

use std::{
    iter::{self, Sum},
    path::PathBuf,
    sync::Mutex,
    thread,
    time::Instant,
};

use anyhow::Result;

use crate::{
    boot,
    build::{Build, Programs},
    guest::{self, Guest},
    setup,
    shell::{Run, as_root, cargo, target},
};

const NATIVE: &str = "native";
const NODES_AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    /// Run the scenarios in every guest, and not only natively and in trixie
    #[arg(long, conflicts_with = "node")]
    matrix: bool,
    /// Run only scenarios, and only on this node
    #[arg(long, value_name = "NAME", value_parser = all_nodes())]
    node: Vec<String>,
    #[command(flatten)]
    build: Build,
    /// Run only the scenarios whose `file::name` contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

fn all_nodes() -> Vec<&'static str> {
    [vec![NATIVE], guest::names()].concat()
}

enum Node {
    Native,
    Guest(&'static Guest, PathBuf),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    passed: u32,
    failed: u32,
}

impl Tally {
    /// From `3 passed, 0 failed`, or the like within a line of libtest's.
    fn parse(line: &str) -> Option<Self> {
        let before = |word| line.split_once(word)?.0.rsplit(' ').next()?.parse().ok();
        Some(Self { passed: before(" passed")?, failed: before(" failed")? })
    }

    /// A run that failed without counting a failure, as by not compiling, counts as one.
    fn settle(self, succeeded: bool) -> Self {
        Self { failed: self.failed.max((!succeeded).into()), ..self }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            passed: a.passed + b.passed,
            failed: a.failed + b.failed,
        })
    }
}

pub fn run(options: &Options) -> Result<bool> {
    let mut results = Vec::new();
    if options.node.is_empty() && options.filters.is_empty() {
        setup::for_building()?;
        setup::for_linting()?;
        results.push(("lints".to_owned(), lints()));
        results.push(("unit tests".to_owned(), unit_tests()?));
    }
    results.extend(scenarios(options)?);

    println!();
    for (part, Tally { passed, failed }) in &results {
        println!("{part}: {passed} ok, {failed} not");
    }
    let Tally { passed, failed } = results.iter().map(|(_, tally)| *tally).sum();
    println!("{passed} passed, {failed} failed");
    Ok(passed > 0 && failed == 0)
}

fn lints() -> Tally {
    let mut probes = cargo(
        "clippy --package tracer-ebpf --target bpfel-unknown-none -Zbuild-std=core -- -D warnings",
    );
    // A folder of its own, or this setting would make the other builds start again.
    probes.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", target().join("probe-lints"));
    [cargo("fmt --all --check"), cargo("clippy --all-targets -- -D warnings"), probes]
        .iter_mut()
        .map(|check| check.run().inspect_err(|error| eprintln!("{error:#}")).is_ok())
        .map(|passed| Tally { passed: passed.into(), failed: (!passed).into() })
        .sum()
}

fn unit_tests() -> Result<Tally> {
    let mut tallies = Vec::new();
    let succeeded = cargo("test --no-fail-fast -- --quiet").each_line(|line| {
        println!("{line}");
        tallies.extend(line.strip_prefix("test result:").and_then(Tally::parse));
    })?;
    Ok(tallies.into_iter().sum::<Tally>().settle(succeeded))
}

fn scenarios(options: &Options) -> Result<Vec<(String, Tally)>> {
    let names = match &options.node[..] {
        [] if options.matrix => all_nodes(),
        [] => vec![NATIVE, "trixie", "systemd"],
        chosen => chosen.iter().map(String::as_str).collect(),
    };
    let prepare = |name: &&str| match guest::named(name) {
        Some(guest) => Ok(Node::Guest(guest, guest.image()?)),
        None => setup::for_native_scenarios().map(|()| Node::Native),
    };
    let nodes = names.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let programs = if names == [NATIVE] {
        options.build.for_this_machine()
    } else {
        options.build.portable()
    }?;

    let queue = Mutex::new(names.iter().zip(&nodes));
    let next = || queue.lock().unwrap().next();
    let test = |(name, node): (&&str, &Node)| {
        let (start, mut tally) = (Instant::now(), Tally::default());
        let succeeded = scenarios_on(node, &programs, &options.filters, |line| {
            println!("{name:>8} | {line}");
            tally = Tally::parse(line).unwrap_or(tally);
        });
        let succeeded = succeeded.inspect_err(|error| eprintln!("{error:#}")).unwrap_or(false);
        (format!("{name} ({} s)", start.elapsed().as_secs()), tally.settle(succeeded))
    };
    Ok(thread::scope(|scope| {
        let work = || iter::from_fn(next).map(test).collect::<Vec<_>>();
        let workers = [work; NODES_AT_ONCE].map(|work| scope.spawn(work));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    }))
}

fn scenarios_on(
    node: &Node,
    programs: &Programs,
    filters: &[String],
    take: impl FnMut(&str),
) -> Result<bool> {
    match node {
        Node::Native => {
            let logs = target().join("lab").join(NATIVE);
            as_root("rm").arg("-rf").arg(&logs).run()?;
            std::fs::create_dir_all(&logs)?;
            let mut scenarios = as_root(programs.folder.join("scenarios"));
            scenarios.arg("--binary").arg(&programs.oomtrace).arg("--logs").arg(logs);
            scenarios.args(filters).each_line(take)
        }
        Node::Guest(guest, image) => {
            let (has, filters) = (guest.features.join(","), filters.join(" "));
            let script = format!("scenarios --has {has} --logs /var/log/lab {filters}");
            boot::run(guest, image, programs, &script, take)
        }
    }
}
