//! What the daemon itself takes, and how soon it speaks.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use oomtrace_core::event::{Action, MIB};

use crate::{
    figures::{Sample, at_most, judge, show, within_ms},
    site::Site,
    tool::Tool,
    work::{FAULTED_BYTES, Work},
};

/// For the daemon to finish with what has just happened.
const SETTLING: Duration = Duration::from_secs(5);

pub fn idle(site: &Site) -> Result<()> {
    let daemon = Tool::Daemon.start(site)?;
    let _jobs = (0..site.scaled(16)).map(|_| site.job(4)?.idle()).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);
    let (wake_ups, cpu, time) = (daemon.wake_ups()?, daemon.cpu_seconds()?, site.duration(60.0));
    thread::sleep(time);
    let seconds = time.as_secs_f64();
    at_most("wake-ups a second", (daemon.wake_ups()? - wake_ups) as f64 / seconds, 1.0, "");
    let share = (daemon.cpu_seconds()? - cpu) / seconds * 100.0;
    judge("share of a core", format!("{share:.3}%"), "at most 0.05%", share <= 0.05);
    Ok(())
}

pub fn memory(site: &Site) -> Result<()> {
    let mib = |bytes: u64| bytes as f64 / MIB as f64;
    let daemon = Tool::Daemon.start(site)?;
    thread::sleep(SETTLING);
    let (resident, (_, rings)) = (daemon.resident_bytes()?, daemon.map_bytes()?);
    at_most("once started", mib(resident), 16.0, " MiB");
    // The kernel maps a ring twice in a row, so that a record never wraps.
    at_most("with each page counted once", mib(resident - rings), 16.0, " MiB");
    // With more, the jobs would have more cgroups than the probes track.
    let tasks = site.scaled(256).min(1000);
    let jobs = (0..16).map(|_| site.job(tasks)?.idle()).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);
    let (resident, (maps, _)) = (daemon.resident_bytes()?, daemon.map_bytes()?);
    let what = format!("with its maps, at {} tasks", 16 * tasks);
    at_most(what, mib(resident + maps), 64.0, " MiB");
    show("of which maps", format!("{:.2} MiB", mib(maps)));
    drop((daemon, jobs));
    show("bpftrace", format!("{:.2} MiB", mib(Tool::Bpftrace.start(site)?.resident_bytes()?)));
    Ok(())
}

pub fn start(site: &Site) -> Result<()> {
    let times = site.repeat(6.0, || {
        let start = Instant::now();
        let _daemon = Tool::Daemon.start(site)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    })?;
    within_ms("oomtrace daemon", &Sample::from_iter(times), 300.0);
    Ok(())
}

pub fn latency(site: &Site) -> Result<()> {
    let daemon = Tool::Daemon.start(site)?;
    let job = site.job(site.scaled(256))?.idle()?;
    job.limit_first_task(FAULTED_BYTES / 2)?;
    let times = Sample::from_iter(site.repeat(30.0, || {
        ensure!(job.worker(Work::Faults)?.perform().is_err(), "the worker outlived its limit");
        let (read_at, kill) = daemon.event(Action::OomKill, job.id)?;
        Ok(read_at.duration_since(kill.timestamp).as_secs_f64() * 1e3)
    })?);
    show(format!("among {} tasks", site.scaled(256)), times.describe(" ms"));
    at_most("at the 99th percentile", times.quantile(0.99), 10.0, " ms");
    Ok(())
}
