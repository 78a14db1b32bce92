//! Hands each kill to the site's program, one at a time.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{AccessFlags, Pid, access},
};

use crate::daemon::outputs::{queue::Queue, stream::Format};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(60);
/// In each window. They are counted by user, so that one user's kills cannot silence another's.
const RUNS_A_USER: u32 = 10;

pub fn start(program: PathBuf, format: Format) -> Result<Queue> {
    let runnable = program.is_file() && access(&program, AccessFlags::X_OK).is_ok();
    ensure!(runnable, "cannot run {}: give --on-kill the path of an executable", program.display());
    let program = std::path::absolute(program)?;
    Queue::spawn("on-kill", move |queue| {
        let (mut window, mut runs) = (Instant::now(), HashMap::<Option<u32>, u32>::new());
        while let Some(batch) = queue.peek() {
            for kill in &batch {
                if window.elapsed() > WINDOW {
                    (window, runs) = (Instant::now(), HashMap::new());
                }
                let (runs, name) = (runs.entry(kill.uid()).or_default(), program.display());
                *runs += 1;
                if *runs == RUNS_A_USER + 1 {
                    let user = kill.user.as_ref().map_or("unknown", |user| &user.id);
                    log::warn!(
                        "{name} ran {RUNS_A_USER} times for user {user}: skipping their kills for the rest of the minute"
                    );
                } else if *runs <= RUNS_A_USER
                    && let Err(error) = run(&program, &format.public(kill).to_line())
                {
                    log::warn!("the --on-kill program {name} failed: {error:#}");
                }
            }
            queue.done(&batch);
        }
    })
}

fn run(program: &Path, line: &str) -> Result<()> {
    let mut command = Command::new(program);
    // Standard output is the stream's, and the service manager must hear only from the daemon.
    command.stdin(Stdio::piped()).stdout(io::stderr()).env_remove("NOTIFY_SOCKET");
    let mut child = command.process_group(0).spawn()?;
    // It would inherit the daemon's protection from the OOM killer.
    _ = fs::write(format!("/proc/{}/oom_score_adj", child.id()), "0");
    // A line fits in the pipe, and a program is free not to read it.
    _ = child.stdin.take().map(|mut input| input.write_all(format!("{line}\n").as_bytes()));
    finish(child)
}

fn finish(mut child: Child) -> Result<()> {
    let deadline = Instant::now() + TIME_LIMIT;
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => bail!(status),
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
    _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    child.wait()?;
    bail!("it was killed after {} s", TIME_LIMIT.as_secs())
}
