//! How long the commands take to answer.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    process::Command,
    time::Instant,
};

use anyhow::{Result, ensure};
use oomtrace_core::event::{Action, Event, GIB, MIB, Size};

use crate::{
    figures::{Sample, judge, show, within_ms},
    site::{Site, check_interrupt},
    tool::{Running, Tool},
    work::{FAULTED_BYTES, Work},
};

pub fn epilog(site: &Site) -> Result<()> {
    let (_daemon, job) = (Tool::Daemon.start(site)?, site.job(1)?.idle()?);
    // The wrapper finds the binary from its own place, as in a package.
    let wrapper = site.file("libexec/oomtrace/task-epilog");
    ["libexec/oomtrace", "bin"].into_iter().try_for_each(fs::create_dir_all)?;
    fs::write(&wrapper, include_str!("../../../packaging/task-epilog"))?;
    fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755))?;
    fs::copy(site.oomtrace("").get_program(), "bin/oomtrace")?;
    let commands =
        [("the wrapper", Command::new(wrapper)), ("oomtrace epilog", site.oomtrace("epilog"))];
    job.as_slurmstepd(|| {
        commands.into_iter().try_for_each(|(name, mut command)| {
            command.env("SLURM_JOB_ID", job.id.to_string()).env("SLURM_STEP_ID", "0");
            within_ms(name, &times(site, &mut command)?, 5.0);
            Ok(())
        })
    })
}

pub fn store(site: &Site) -> Result<()> {
    let state = site.file("store");
    let options = format!("--state-dir {} --store-size 1T", state.display());
    let (job, events) = a_job_with_a_kill(site, &Tool::Daemon.start_with(site, &options)?)?;
    // A million events from real jobs would take hours, so the one job is copied under other ids.
    let copies = site.scaled(1_000_000).div_ceil(events.len() as u64) as u32;
    let store = rusqlite::Connection::open(state.join("history.db"))?;
    store.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    let added = store.execute(
        "WITH copies(id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM copies WHERE id < ?2)
         INSERT INTO events (class, time, job, family, uid, bytes, line)
         SELECT class, time, copies.id, family, uid, bytes, replace(line, ?1, copies.id)
         FROM copies CROSS JOIN events WHERE job = ?1",
        [job, copies],
    )?;
    drop(store);
    show("events in the store", added);

    let daemon = Tool::Daemon.start_with(site, &options)?;
    for command in ["explain", "report"] {
        let mut asking = site.oomtrace(&format!("{command} {}", copies.div_ceil(2)));
        within_ms(command, &times(site, &mut asking)?, 50.0);
    }
    within_ms("explain, for the latest kills", &times(site, &mut site.oomtrace("explain"))?, 50.0);
    drop(daemon);
    Ok(fs::remove_dir_all(state)?)
}

pub fn logs(site: &Site) -> Result<()> {
    let (job, events) = a_job_with_a_kill(site, &Tool::Daemon.start(site)?)?;
    let lines: String = events.iter().map(|event| event.to_line() + "\n").collect();
    let copies = site.scaled(GIB).div_ceil(lines.len() as u64);
    let mut log = BufWriter::new(File::create("log.json")?);
    for copy in 1..=copies {
        check_interrupt()?;
        log.write_all(lines.replace(&job.to_string(), &copy.to_string()).as_bytes())?;
    }
    log.into_inner()?.sync_all()?;
    show("the log", format!("{}, in cache", Size(fs::metadata("log.json")?.len())));

    let wanted = copies.div_ceil(2);
    let ours = times(site, &mut site.oomtrace(&format!("explain {wanted} --from log.json")))?;
    let select = format!("select(.slurm.job_id == {wanted})");
    let jq = milliseconds(Command::new("jq").args(["-c", &select, "log.json"]))?;
    show("explain --from", ours.describe(" ms"));
    show("jq, once", format!("{jq:.0} ms"));
    let faster = jq / ours.median();
    judge("faster than jq", format!("{faster:.1} times"), "at least 10", faster >= 10.0);
    time(site, "report --from", &format!("report {wanted} --from log.json"))?;
    time(site, "explain --from, for every kill", "explain --from log.json")?;
    Ok(fs::remove_file("log.json")?)
}

pub fn texts(site: &Site) -> Result<()> {
    let (_daemon, size) = (Tool::Daemon.start(site)?, site.scaled(256 * MIB));
    let mut text = BufWriter::new(File::create("text")?);
    let (mut line, mut written) = (0, 0);
    while written < size {
        line += 1;
        let said = match line % 100_000 {
            0 => format!(
                "kernel: Out of memory: Killed process {line} (a) total-vm:8kB, anon-rss:4kB"
            ),
            n if n % 2 == 0 => {
                format!("slurmd[7]: launch task StepId={line}.0 request from UID:1000")
            }
            _ => format!("sshd[{line}]: Accepted publickey for alice from 192.0.2.1 port 22 ssh2"),
        };
        let said = format!("Jan  2 03:04:05 node1 {said}\n");
        text.write_all(said.as_bytes())?;
        written += said.len() as u64;
    }
    text.into_inner()?.sync_all()?;
    show("a syslog", format!("{}, in cache", Size(written)));
    time(site, "explain --kernel-log", "explain --kernel-log text")?;
    time(site, "explain FILE", "explain text")?;
    Ok(fs::remove_file("text")?)
}

pub fn tracing(site: &Site) -> Result<()> {
    time(site, "run, for `true`", "run --mem 1G true")?;
    let tasks = site.scaled(256);
    time(site, &format!("the same, {tasks} times"), &format!("run --mem 64G -n {tasks} true"))?;
    time(site, "doctor", "doctor")
}

pub fn usage(site: &Site) -> Result<()> {
    let _daemon = Tool::Daemon.start(site)?;
    let job = site.job(site.scaled(256))?.idle()?;
    show("tasks", site.scaled(256));
    for (name, arguments, most) in [
        ("usage, for one task", format!("usage --pid {}", job.first_pid()), 10.0),
        ("usage, for the whole job", format!("usage {}", job.id), 10.0),
        ("top, with everything open", "top --once".into(), 50.0),
        ("report, while it runs", format!("report {}", job.id), 50.0),
    ] {
        within_ms(name, &times(site, &mut site.oomtrace(&arguments))?, most);
    }
    Ok(())
}

/// The id and the events of a job of eight tasks, one of which outgrew the limit.
fn a_job_with_a_kill(site: &Site, daemon: &Running) -> Result<(u32, Vec<Event>)> {
    let job = site.job_within(FAULTED_BYTES / 2, 8)?.idle()?;
    ensure!(job.worker(Work::Faults)?.perform().is_err(), "the worker outlived its limit");
    let id = job.id;
    drop(job);
    Ok((id, daemon.events_until(Action::JobEnd, id)?.1))
}

/// For a command that has no target.
fn time(site: &Site, name: &str, arguments: &str) -> Result<()> {
    times(site, &mut site.oomtrace(arguments)).map(|times| show(name, times.describe(" ms")))
}

fn times(site: &Site, command: &mut Command) -> Result<Sample> {
    Ok(site.repeat(2.0, || milliseconds(command))?.into_iter().collect())
}

fn milliseconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let output = command.output()?;
    let taken = start.elapsed();
    // `explain` and `doctor` have other answers than 0, and 2 is an error.
    let has_answered = matches!(output.status.code(), Some(0 | 1 | 3));
    ensure!(has_answered, "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(taken.as_secs_f64() * 1e3)
}
