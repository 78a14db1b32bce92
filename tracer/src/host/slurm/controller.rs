//! Asks Slurm about the caller's jobs, or for root about any. The controller forgets a job minutes
//! after its end, and not every site keeps accounts.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use nix::unistd::geteuid;
use oomtrace_core::{
    analysis::claims::SlurmRecord,
    event::{JobRef, Text},
};
use tokio::{process::Command, time::timeout};

/// Slurm's tools wait a minute for a controller that is down.
const PATIENCE: Duration = Duration::from_secs(3);

/// More would not fit on a command line.
const MOST_IDS: usize = 5_000;

/// Where the job ran, as `node[1-4]`.
pub fn nodes(job: &JobRef) -> Option<Text> {
    let id = job.without_step().to_string();
    let lists = |words| {
        let text = ask(words, &id)?;
        // A job that has not started has no nodes, or "None assigned".
        let lists: BTreeSet<_> =
            text.lines().filter(|l| !l.is_empty() && !l.contains(' ')).collect();
        (!lists.is_empty()).then(|| Vec::from_iter(lists).join(",").into())
    };
    lists("squeue --states=all --format=%N")
        .or_else(|| lists("sacct --allocations --parsable2 --format=nodelist"))
}

/// What Slurm has of the jobs with these ids, and of the other elements of an array with one.
pub fn records(ids: &BTreeSet<u32>) -> Vec<SlurmRecord> {
    let mut records: Vec<SlurmRecord> = Vec::new();
    for words in [
        "squeue --states=all --Format=jobid,userid,jobarrayid:40,restartcnt",
        "sacct --allocations --parsable2 --format=jobidraw,uid,jobid",
    ] {
        let known: BTreeSet<_> =
            records.iter().flat_map(|it| [it.job_id, it.known_as.id]).collect();
        let missing: Vec<_> = ids.difference(&known).take(MOST_IDS).map(u32::to_string).collect();
        if !missing.is_empty() {
            records.extend(
                ask(words, &missing.join(",")).unwrap_or_default().lines().filter_map(record),
            );
        }
    }
    records
}

fn record(line: &str) -> Option<SlurmRecord> {
    let mut fields = line.split([' ', '|']).filter(|field| !field.is_empty());
    Some(SlurmRecord {
        job_id: fields.next()?.parse().ok()?,
        owner: fields.next()?.parse().ok()?,
        known_as: fields.next()?.parse().ok()?,
        restarts: fields.next().and_then(|count| count.parse().ok()),
    })
}

#[tokio::main(flavor = "current_thread")]
async fn ask(words: &str, ids: &str) -> Option<String> {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next()?);
    command.args(words).arg("--noheader").arg(format!("--jobs={ids}"));
    command.args((!geteuid().is_root()).then(|| format!("--user={}", geteuid())));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    String::from_utf8(timeout(PATIENCE, output).await.ok()?.ok()?.stdout).ok()
}
