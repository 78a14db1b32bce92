//! What tracing adds to the time that a job takes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::{
    programs::ProgramInfo,
    sys::{Stats, enable_stats},
};
use oomtrace_core::event::{Action, Size};

use crate::{
    figures::{Sample, at_most, judge, judge_margin, show},
    probes::Probes,
    site::{Job, Site},
    tool::Tool,
    work::{FAULTED_BYTES, Work},
};

pub fn faults(site: &Site) -> Result<()> {
    let tools = [Tool::Floor, Tool::Daemon, Tool::Bpftrace];
    let (noise, added) = compare(site, Work::Faults, tools, 180.0)?;
    show("nothing, against itself", noise.estimate("%"));
    for (tool, added) in tools.iter().zip(&added) {
        show(format!("{tool} adds"), added.estimate("%"));
    }
    let [floor, ours, bpftrace] = &added;
    for (tool, theirs, most) in [(Tool::Floor, floor, 1.25), (Tool::Bpftrace, bpftrace, 1.0 / 3.0)]
    {
        judge_margin(
            format!("oomtrace against {tool}"),
            format!("{:.2} times", ours.median() / theirs.median()),
            &format!("at most {most:.2}"),
            theirs.median() * most - ours.median(),
            ours.uncertainty().hypot(theirs.uncertainty() * most),
        );
    }
    tools.into_iter().try_for_each(|tool| profile(site, tool, Work::Faults))
}

pub fn hooks(site: &Site) -> Result<()> {
    let _statistics = enable_stats(Stats::RunTime)?;
    let mut counts = Vec::new();
    for tool in [Tool::DaemonOnTracepoint, Tool::Daemon] {
        let daemon = tool.start(site)?;
        let job = site.job(1)?;
        repeat(&job, Work::Faults, 48)?;
        let programs = daemon.programs()?;
        let is_sampler = |it: &&ProgramInfo| matches!(it.name(), b"on_page_alloc" | b"on_charge");
        let sampler = programs.iter().filter(is_sampler).max_by_key(|it| it.run_count());
        let (sampler, id) = (sampler.context("the daemon has no sampler")?, job.id);
        if tool == Tool::Daemon && sampler.name() != b"on_charge" {
            show("on_charge", "not measured, since this kernel refuses fentry");
            return Ok(());
        }
        drop(job);
        let (_, end) = daemon.event(Action::TaskEnd, id)?;
        let peak = Size(end.memory.and_then(|memory| memory.peak_bytes).context("no peak")?);
        let figure = format!("{}; a peak of {peak} for {}", runs(sampler), Size(FAULTED_BYTES));
        show(sampler.name().escape_ascii(), figure);
        counts.push(sampler.run_count() as f64);
    }
    let fewer = counts[0] / counts[1];
    judge(
        "fewer runs from fentry",
        format!("{fewer:.1} times"),
        "at least 30 on v2",
        fewer >= 30.0,
    );
    Ok(())
}

pub fn real_work(site: &Site) -> Result<()> {
    let works = [
        ("a parallel compile", Work::Compile),
        ("a large sort", Work::Sort),
        ("a numerical kernel", Work::Multiply),
        ("streaming a file", Work::Stream),
    ];
    for (name, work) in works {
        let (noise, [added]) = compare(site, work, [Tool::Daemon], 45.0)?;
        let noise = noise.median().abs() + noise.uncertainty();
        let target = format!("0.5%, or the noise of {noise:.2}%");
        let margin = noise.max(0.5) - added.median();
        judge_margin(name, added.estimate("%"), &target, margin, added.uncertainty());
        show("  in probes, by the kernel's statistics", format!("{:.3}%", probed(site, work)?));
    }
    Ok(())
}

pub fn storm(site: &Site) -> Result<()> {
    let (noise, [added]) = compare(site, Work::Storm, [Tool::Daemon], 45.0)?;
    show("nothing, against itself", noise.estimate("%"));
    let margin = 3.0 - added.median();
    judge_margin("oomtrace adds", added.estimate("%"), "at most 3%", margin, added.uncertainty());

    let (daemon, job) = (Tool::Daemon.start(site)?, site.job(1)?);
    let (start, cpu_before) = (Instant::now(), daemon.cpu_seconds()?);
    repeat(&job, Work::Storm, 100)?;
    let share = (daemon.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    at_most("the daemon's share of a core", share * 100.0, 5.0, "%");
    drop(daemon);
    profile(site, Tool::Daemon, Work::Storm)
}

/// The percentage that attaching nothing adds, which is the noise, and that which each tool adds.
/// Each run is held against one just before and one just after it.
fn compare<const N: usize>(
    site: &Site,
    work: Work,
    tools: [Tool; N],
    seconds: f64,
) -> Result<(Sample, [Sample; N])> {
    work.prepare()?;
    let mut entrants = vec![Probes::default()];
    tools.into_iter().try_for_each(|tool| Probes::of(tool, site).map(|it| entrants.push(it)))?;
    // Each probe takes time to attach, so those that this work never runs stay attached.
    let mut _unused = Vec::new();
    if matches!(work, Work::Faults) {
        for probes in &mut entrants {
            _unused.extend(probes.split_off_the_rest().attach()?);
        }
    }
    let job = site.job(1)?;
    let mut worker = job.worker(work)?;
    let mut added_by = |probes: &mut Probes| {
        // The kernel may wait for a grace period to attach or detach, and a CPU that has been idle
        // is slow at first. So of each two runs the second counts.
        let mut time = || worker.perform().and_then(|_| worker.perform());
        let before = time()?;
        let with = probes.attach().and_then(|_attached| time())?;
        Ok((2.0 * with / (before + time()?) - 1.0) * 100.0)
    };
    let rounds: Vec<Vec<f64>> =
        site.repeat(seconds, || entrants.iter_mut().map(&mut added_by).collect())?;
    let added = |entrant: usize| rounds.iter().map(|round| round[entrant]).collect();
    Ok((added(0), std::array::from_fn(|tool| added(tool + 1))))
}

/// The kernel's own count and time for each program. Keeping them slows a program, so this is a
/// run apart.
fn profile(site: &Site, tool: Tool, work: Work) -> Result<()> {
    let running = tool.start(site)?;
    let _statistics = enable_stats(Stats::RunTime)?;
    repeat(&site.job(1)?, work, 20)?;
    for program in running.programs()?.iter().filter(|program| program.run_count() >= 100) {
        show(format!("{tool}: {}", program.name().escape_ascii()), runs(program));
    }
    Ok(())
}

/// The time in the daemon's programs on all CPUs, as a percentage of the time that the work took.
/// It shows a cost that is far below the noise.
fn probed(site: &Site, work: Work) -> Result<f64> {
    let (daemon, job) = (Tool::Daemon.start(site)?, site.job(1)?);
    let _statistics = enable_stats(Stats::RunTime)?;
    let seconds = repeat(&job, work, 20)?;
    let probed: Duration = daemon.programs()?.iter().map(ProgramInfo::run_time).sum();
    Ok(probed.as_secs_f64() / seconds * 100.0)
}

/// Returns the seconds that it took.
fn repeat(job: &Job, work: Work, times: u32) -> Result<f64> {
    let mut worker = job.worker(work)?;
    (0..times).map(|_| worker.perform()).sum()
}

fn runs(program: &ProgramInfo) -> String {
    let (count, time) = (program.run_count(), program.run_time());
    format!("{count} runs of {} ns", time.as_nanos() / u128::from(count.max(1)))
}
