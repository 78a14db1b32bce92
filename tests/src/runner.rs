//! Picks the scenarios for a node, and runs each group of them in a lab.
//!
//! A lab is a child process, so that the parent can clear it away however it ends.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use nix::{
    sched::{CpuSet, sched_getcpu, sched_setaffinity},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use walkdir::{DirEntry, WalkDir};

use crate::{Lab, Need, Node, Scenario, oracle::Oracle, poll, sandbox::Sandbox, scenario::Site};

const SIDE_BY_SIDE: usize = 3;
const LAB_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Runs scenarios on this machine, as root.
#[derive(Parser)]
struct Options {
    /// The `oomtrace` to test [default: the one beside this program]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// What the node has, such as guest, numa, swap, mpi
    #[arg(long, value_delimiter = ',', default_value = "mpi,rsyslog")]
    has: Vec<String>,
    /// Keep each lab's events and logs in this folder
    #[arg(long)]
    logs: Option<PathBuf>,
    /// Name the scenarios and run none
    #[arg(long)]
    list: bool,
    /// Be the lab with this id, for this group
    #[arg(long, hide = true, num_args = 2)]
    lab: Vec<u32>,
    /// In that lab, give these a second try and run no others
    #[arg(long, hide = true)]
    retry: Vec<String>,
    /// Only the scenarios whose `file::name` contains one of these
    filters: Vec<String>,
}

struct Group {
    site: Site,
    scenarios: Vec<&'static Scenario>,
}

/// What runs on this node, and what does not for want of something.
#[derive(Default)]
struct Plan {
    groups: Vec<Group>,
    skipped: Vec<(String, Need)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Passed,
    Failed,
    /// It failed, and the kernel killed a process that it did not plan to lose.
    Upset,
    /// The tracer and the kernel's log disagree.
    Wrong,
}

impl Verdict {
    /// A victim that comes again in the second try is no accident, so it cannot excuse the first.
    fn of(holds: bool, log_agrees: bool, has_unplanned_victim: bool, is_retry: bool) -> Self {
        match (holds, has_unplanned_victim, is_retry) {
            _ if !log_agrees => Self::Wrong,
            (true, false, _) | (true, true, false) => Self::Passed,
            (false, true, false) => Self::Upset,
            (false, false, _) | (_, true, true) => Self::Failed,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Failed => "FAILED",
            Self::Upset => "UPSET",
            Self::Wrong => "WRONG",
        }
    }

    /// The titles of the scenarios to which a lab's output gives this verdict.
    fn titles(self, lines: &[String]) -> Vec<String> {
        let title = |line: &String| {
            let mut words = line.split(' ');
            (words.next()? == self.word()).then(|| words.next().map(String::from))?
        };
        lines.iter().filter_map(title).collect()
    }
}

pub fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let node = Node::new(&options.has)?;
    let Plan { groups, skipped } = plan(&options, &node)?;
    if let [id, group] = options.lab[..] {
        let sandbox = Sandbox { node: &node, id };
        let beside = env::current_exe()?.with_file_name("oomtrace");
        let group = &groups[group as usize];
        if group.site.one_cpu {
            stay_on_this_cpu()?;
        }
        sandbox.enter(&options.binary.unwrap_or(beside))?;
        be_lab(&sandbox, group, &options.retry);
        return Ok(ExitCode::SUCCESS);
    }

    skipped.iter().for_each(|(title, need)| println!("skipped {title} (needs {need})"));
    let titles = groups.iter().flat_map(|group| &group.scenarios).map(|it| it.title());
    let mut failed: Vec<_> = titles.collect();
    if options.list {
        failed.iter().for_each(|title| println!("{title}"));
        return Ok(ExitCode::SUCCESS);
    }
    let (listed, mut retried) = (failed.len(), 0);
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    for group in (0..groups.len()).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let run =
            |retry: &[String]| supervise(&options, &Sandbox::random(&node), group, retry, &stop);
        let mut lines = run(&[])?;
        let upset = Verdict::Upset.titles(&lines);
        if !upset.is_empty() {
            upset.iter().for_each(|title| println!("second try: {title}"));
            retried += upset.len();
            lines.extend(run(&upset)?);
        }
        let passed = Verdict::Passed.titles(&lines);
        failed.retain(|title| !passed.contains(title));
    }
    failed.iter().for_each(|title| println!("did not pass: {title}"));
    let (passed, skipped) = (listed - failed.len(), skipped.len());
    println!("{passed} passed, {} failed, {skipped} skipped, {retried} retried", failed.len());
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn stay_on_this_cpu() -> nix::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::this(), &cpus)
}

fn plan(options: &Options, node: &Node) -> Result<Plan> {
    let mut scenarios: Vec<_> = inventory::iter::<Scenario>().collect();
    scenarios.sort_by_key(|scenario| scenario.title());
    for filter in &options.filters {
        let is_named = |scenario: &&Scenario| scenario.title().contains(filter);
        ensure!(scenarios.iter().any(is_named), "no scenario has {filter:?} in its name");
    }
    let mut plan = Plan::default();
    for scenario in scenarios {
        let (title, setup) = (scenario.title(), (scenario.setup)());
        let is_wanted =
            options.filters.is_empty() || options.filters.iter().any(|it| title.contains(it));
        if !is_wanted || node.has(Need::Systemd) && !setup.needs.contains(&Need::Systemd) {
            continue;
        }
        if let Some(need) = setup.needs.iter().find(|need| !node.has(**need)) {
            plan.skipped.push((title, *need));
        } else if let Some(group) = plan.groups.iter_mut().find(|it| it.site == setup.site) {
            group.scenarios.push(scenario);
        } else {
            plan.groups.push(Group { site: setup.site, scenarios: vec![scenario] });
        }
    }
    plan.groups.sort_by_key(|group| group.site.is_last);
    Ok(plan)
}

/// Runs one lab, and returns what it printed.
fn supervise(
    options: &Options,
    sandbox: &Sandbox,
    group: usize,
    retry: &[String],
    stop: &AtomicBool,
) -> Result<Vec<String>> {
    let mut lab = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .args(["--lab", &sandbox.id.to_string(), &group.to_string()])
        .args(retry.iter().flat_map(|title| ["--retry", title]))
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let lines = BufReader::new(lab.stdout.take().unwrap()).lines();
    let reader = thread::spawn(move || {
        lines.map_while(Result::ok).inspect(|line| println!("{line}")).collect()
    });
    let is_over = || (reader.is_finished() || stop.load(Ordering::Relaxed)).then_some(());
    if poll(LAB_TIME_LIMIT, is_over).is_none() {
        println!("{} ran out of time", sandbox.name());
    }
    let _ = killpg(Pid::from_raw(lab.id().cast_signed()), Signal::SIGKILL);
    lab.wait()?;
    if let Some(logs) = &options.logs {
        let kept = logs.join(sandbox.name());
        fs::create_dir_all(&kept)?;
        let files =
            |name| WalkDir::new(sandbox.folder().join(name)).min_depth(1).into_iter().flatten();
        let is_job_output = |file: &DirEntry| file.path().extension() == Some("out".as_ref());
        for log in files("logs").chain(files("work").filter(is_job_output)) {
            if log.file_type().is_file() {
                fs::copy(log.path(), kept.join(log.file_name()))?;
            }
        }
    }
    sandbox.clear()?;
    Ok(reader.join().unwrap_or_default())
}

/// Slurm drains a node when a launch goes wrong, and every later scenario would wait in vain.
fn resume_drained_nodes(lab: &Lab) {
    let drained = lab.sh(lab.root, "sinfo --noheader --list-reasons --format='%N %E'").stdout;
    for (nodes, reason) in drained.lines().filter_map(|line| line.split_once(' ')) {
        println!("Slurm had drained {nodes}: {reason}");
        lab.sh(lab.root, &format!("scontrol update NodeName={nodes} State=RESUME"));
    }
}

fn be_lab(sandbox: &Sandbox, group: &Group, retry: &[String]) {
    panic::set_hook(Box::new(|failure| {
        let place = failure.location().map(ToString::to_string).unwrap_or_default();
        eprintln!("{place}: {}", failure.payload_as_str().unwrap_or_default());
    }));
    let start = Instant::now();
    let lab = Lab::start(sandbox, &group.site);
    let oracle = Oracle::start();
    println!("{} is up ({:.1?})", sandbox.name(), start.elapsed());

    let run = |scenario: &Scenario| {
        let start = Instant::now();
        let holds = |part: &dyn Fn()| panic::catch_unwind(AssertUnwindSafe(part)).is_ok();
        let (title, lab) = (scenario.title(), lab.within(&scenario.title().replace("::", "-")));
        let story = holds(&|| (scenario.story)(&lab));
        let log_agrees = holds(&|| oracle.check(lab.tracer(), sandbox));
        if !story {
            resume_drained_nodes(&lab);
        }
        let is_retry = !retry.is_empty();
        let unplanned = if story && !is_retry { Vec::new() } else { oracle.unplanned(&lab) };
        unplanned.iter().for_each(|victim| println!("{title} did not plan to lose {victim}"));
        let verdict = Verdict::of(story, log_agrees, !unplanned.is_empty(), is_retry);
        println!("{} {title} ({:.1?})", verdict.word(), start.elapsed());
    };
    let is_wanted = |scenario: &&Scenario| retry.is_empty() || retry.contains(&scenario.title());
    let (alone, together): (Vec<_>, Vec<_>) = group
        .scenarios
        .iter()
        .copied()
        .filter(is_wanted)
        .partition(|scenario| (scenario.setup)().alone);
    for (scenarios, workers) in [(together, SIDE_BY_SIDE), (alone, 1)] {
        let queue = Mutex::new(scenarios.into_iter());
        let next = || queue.lock().unwrap().next();
        thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(|| std::iter::from_fn(next).for_each(run));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{self, *};

    #[test]
    fn only_an_unplanned_victim_earns_a_second_try() {
        assert_eq!(Verdict::of(false, true, false, false), Failed);
        assert_eq!(Verdict::of(false, true, true, false), Upset);
        assert_eq!(Verdict::of(false, false, true, false), Wrong);
    }

    #[test]
    fn a_second_try_counts_only_if_it_goes_to_plan() {
        assert_eq!(Verdict::of(true, true, false, true), Passed);
        assert_eq!(Verdict::of(true, true, true, true), Failed);
        assert_eq!(Verdict::of(false, true, true, true), Failed);
    }
}
