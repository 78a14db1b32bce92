//! Formatting, lints, unit tests, and the scenarios on each node.

use std::{iter, path::PathBuf, sync::Mutex, thread, time::Instant};

use anyhow::Result;

use crate::{
    arch::Arch,
    boot::{self, Image},
    build::{Build, Programs},
    guest::{self, GUESTS, Guest},
    setup,
    shell::{Run, as_root, cargo, target},
    tally::{Coverage, Tally},
};

const NATIVE: &str = "native";
const NODES_AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    /// Run the scenarios in every guest
    #[arg(long, conflicts_with_all = ["node", "kernel"])]
    matrix: bool,
    /// Run only scenarios, and only on this node
    #[arg(long, value_name = "NAME", value_parser = all_nodes(), conflicts_with = "kernel")]
    node: Vec<String>,
    /// Run only scenarios, in a Debian 12 guest that boots this x86-64 kernel
    #[arg(long, value_name = "IMAGE")]
    kernel: Option<PathBuf>,
    /// That kernel's /lib/modules/RELEASE, if virtio or ext4 is not built in
    #[arg(long, value_name = "FOLDER", requires = "kernel")]
    modules: Option<PathBuf>,
    /// The version of cgroups to mount under that kernel
    #[arg(long, value_parser = ["v1", "v2"], default_value = "v2", requires = "kernel")]
    cgroup: String,
    #[command(flatten)]
    build: Build,
    /// Run only the scenarios whose `file::name` contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

fn all_nodes() -> Vec<&'static str> {
    [vec![NATIVE], guest::names()].concat()
}

/// A machine, and the filters that pick its scenarios.
struct Node {
    guest: Option<(Guest, Image)>,
    filters: Vec<String>,
}

pub fn run(options: &Options) -> Result<bool> {
    let mut results = Vec::new();
    if options.node.is_empty() && options.kernel.is_none() && options.filters.is_empty() {
        setup::for_building()?;
        setup::for_linting()?;
        results.push(("lints".to_owned(), lints()));
        results.push(("unit tests".to_owned(), unit_tests()?));
    }
    let ignored: usize = results.iter().map(|(_, tally)| tally.skipped).sum();
    let coverage = Mutex::default();
    results.extend(scenarios(options, &coverage)?);

    println!();
    for (part, Tally { passed, failed, skipped, retried }) in &results {
        println!("{part}: {passed} ok, {failed} not, {skipped} left out, {retried} tried again");
    }
    let coverage = coverage.into_inner().unwrap();
    let left_out = coverage.ran_nowhere();
    left_out.iter().for_each(|title| println!("ran on no node: {title}"));
    let total: Tally = results.iter().map(|(_, tally)| *tally).sum();
    println!("{} retried", total.retried);
    println!("{}", Tally { skipped: ignored + left_out.len(), ..total });
    Ok(total.passed > 0 && total.failed == 0)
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
        .map(Tally::of_one)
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

fn scenarios(options: &Options, coverage: &Mutex<Coverage>) -> Result<Vec<(String, Tally)>> {
    let nodes = options.nodes()?;
    let build = |node: &Node| match &node.guest {
        Some((guest, _)) => options.build.portable(guest.arch),
        None if nodes.len() == 1 => options.build.for_this_machine(),
        None => options.build.portable(Arch::of_this_machine()?),
    };
    let programs = nodes.iter().map(build).collect::<Result<Vec<_>>>()?;

    let queue = Mutex::new(nodes.iter().zip(&programs));
    let next = || queue.lock().unwrap().next();
    let test = |(node, programs): (&Node, &Programs)| {
        let (name, start, mut tally) = (node.name(), Instant::now(), Tally::default());
        let succeeded = node.run(programs, |line| {
            println!("{name:>8} | {line}");
            coverage.lock().unwrap().note(line);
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

impl Options {
    /// Makes ready the nodes that are asked for.
    fn nodes(&self) -> Result<Vec<Node>> {
        let node = |guest, usual: &[&str]| {
            let usual = usual.iter().map(ToString::to_string).collect();
            Node {
                guest,
                filters: if self.filters.is_empty() { usual } else { self.filters.clone() },
            }
        };
        if let Some(kernel) = &self.kernel {
            let guest = Guest::for_any_kernel(if self.cgroup == "v1" { "v1" } else { "v2" });
            let image = Image::of(&guest)?.with_kernel(kernel, self.modules.as_deref())?;
            return Ok(vec![node(Some((guest, image)), &[])]);
        }
        let is_asked = |name| self.node.is_empty() || self.node.iter().any(|it| it == name);
        let is_plain = self.node.is_empty() && !self.matrix;
        let mut nodes = Vec::new();
        if is_asked(NATIVE) {
            setup::for_native_scenarios()?;
            nodes.push(node(None, &[]));
        }
        for guest in GUESTS.iter().filter(|guest| is_asked(guest.name)) {
            if let Some(usual) = if is_plain { guest.plain } else { Some(guest.full) } {
                nodes.push(node(Some((*guest, Image::of(guest)?)), usual));
            }
        }
        Ok(nodes)
    }
}

impl Node {
    fn name(&self) -> &'static str {
        self.guest.as_ref().map_or(NATIVE, |(guest, _)| guest.name)
    }

    fn run(&self, programs: &Programs, take: impl FnMut(&str)) -> Result<bool> {
        if let Some((guest, image)) = &self.guest {
            let has = [&["guest"], guest.features].concat().join(",");
            let filters = self.filters.join(" ");
            let script = format!("scenarios --has {has} --logs /var/log/lab {filters}");
            return boot::run(guest, image, programs, &script, take);
        }
        let logs = target().join("lab").join(NATIVE);
        as_root("rm").arg("-rf").arg(&logs).run()?;
        std::fs::create_dir_all(&logs)?;
        let mut scenarios = as_root(programs.folder.join("scenarios"));
        scenarios.arg("--binary").arg(&programs.oomtrace).arg("--logs").arg(logs);
        scenarios.args(&self.filters).each_line(take)
    }
}
