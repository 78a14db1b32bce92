//! What tracing adds to the time that a job takes.

use std::time::Instant;

use anyhow::{Context, Result};
use aya::{
    programs::ProgramInfo,
    sys::{Stats, enable_stats},
};
use oomtrace::{event::Action, size::Size};

use crate::{
    figures::{Sample, at_most, judge, judge_margin, show},
    site::Site,
    tool::Tool,
    work::{FAULTED_BYTES, Work},
};

pub fn faults(site: &Site) -> Result<()> {
    let tools = [Tool::Floor, Tool::Daemon, Tool::Bpftrace];
    let (noise, added) = compare(site, Work::Faults, tools, 75.0)?;
    show("nothing, against itself", noise.describe("%"));
    for (tool, added) in tools.iter().zip(&added) {
        show(format!("{tool} adds"), added.describe("%"));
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
        job.perform(Work::Faults)?;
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
        let (noise, [added]) = compare(site, work, [Tool::Daemon], 25.0)?;
        let noise = noise.median().abs() + noise.uncertainty();
        let target = format!("0.5%, or the noise of {noise:.2}%");
        judge(name, added.describe("%"), &target, added.median() <= noise.max(0.5));
    }
    Ok(())
}

pub fn storm(site: &Site) -> Result<()> {
    let (noise, [added]) = compare(site, Work::Storm, [Tool::Daemon], 30.0)?;
    show("nothing, against itself", noise.describe("%"));
    let margin = 3.0 - added.median();
    judge_margin("oomtrace adds", added.describe("%"), "at most 3%", margin, added.uncertainty());

    let (daemon, job) = (Tool::Daemon.start(site)?, site.job(1)?);
    let (start, cpu_before) = (Instant::now(), daemon.cpu_seconds()?);
    site.repeat(3.0, || job.perform(Work::Storm))?;
    let share = (daemon.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    at_most("the daemon's share of a core", share * 100.0, 5.0, "%");
    drop(daemon);
    profile(site, Tool::Daemon, Work::Storm)
}

/// The percentage by which a second run with nothing attached differs from the first, and that
/// which each tool adds. Every round has all of them, in an order that rotates.
fn compare<const N: usize>(
    site: &Site,
    work: Work,
    tools: [Tool; N],
    seconds: f64,
) -> Result<(Sample, [Sample; N])> {
    work.prepare()?;
    let entrants: Vec<_> = [None, None].into_iter().chain(tools.map(Some)).collect();
    let mut order: Vec<usize> = (0..entrants.len()).collect();
    let rounds = site.repeat(seconds, || {
        let mut times = vec![0.0; entrants.len()];
        for &entrant in &order {
            let _attached = entrants[entrant].map(|tool| tool.start(site)).transpose()?;
            times[entrant] = site.job(1)?.perform(work)?;
        }
        order.rotate_left(1);
        Ok(times)
    })?;
    let added = |n: usize| rounds.iter().map(|times| (times[n] / times[0] - 1.0) * 100.0).collect();
    Ok((added(1), std::array::from_fn(|tool| added(tool + 2))))
}

/// The kernel's own count and time for each program. Keeping them slows a program, so this is a
/// run apart.
fn profile(site: &Site, tool: Tool, work: Work) -> Result<()> {
    let running = tool.start(site)?;
    let _statistics = enable_stats(Stats::RunTime)?;
    site.job(1)?.perform(work)?;
    for program in running.programs()?.iter().filter(|program| program.run_count() >= 100) {
        show(format!("{tool}: {}", program.name().escape_ascii()), runs(program));
    }
    Ok(())
}

fn runs(program: &ProgramInfo) -> String {
    let (count, time) = (program.run_count(), program.run_time());
    format!("{count} runs of {} ns", time.as_nanos() / u128::from(count.max(1)))
}
