//! Asks Slurm where a job ran.

use std::{process::Stdio, time::Duration};

use nix::unistd::geteuid;
use oomtrace_core::event::{JobRef, Text};
use tokio::{process::Command, time::timeout};

/// Slurm's tools wait a minute for a controller that is down.
const PATIENCE: Duration = Duration::from_secs(3);

/// The nodes of one of the caller's jobs, or for root of any job, as `node[1-4]`. The controller
/// forgets a job minutes after its end, and not every site keeps accounts.
#[tokio::main(flavor = "current_thread")]
pub async fn of(job: &JobRef) -> Option<Text> {
    let squeue = ["squeue", "--states=all", "--format=%N"];
    let sacct = ["sacct", "--allocations", "--parsable2", "--format=nodelist"];
    match ask(&squeue, job).await {
        None => ask(&sacct, job).await,
        nodes => nodes,
    }
}

async fn ask(words: &[&str], job: &JobRef) -> Option<Text> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).arg("--noheader").arg(format!("--jobs={}", job.without_step()));
    command.args((!geteuid().is_root()).then(|| format!("--user={}", geteuid())));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = timeout(PATIENCE, output).await.ok()?.ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    // A job that has not started has no nodes, or "None assigned".
    let mut lists: Vec<_> = text.lines().filter(|l| !l.is_empty() && !l.contains(' ')).collect();
    lists.sort_unstable();
    lists.dedup();
    (!lists.is_empty()).then(|| lists.join(",").into())
}
