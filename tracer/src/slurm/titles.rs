//! Finds the id of a running job whose folder is named by SLUID.

use std::fs;

use super::path::job_in_title;
use crate::cgroup::{self, Hierarchy};

/// The id in the title of one of the job's `slurmstepd`.
pub fn job_id(hierarchy: &Hierarchy, job_cgroup: &str) -> Option<u32> {
    let steps = hierarchy.children(job_cgroup);
    steps.iter().flat_map(|step| hierarchy.pids(&cgroup::child(step, "slurm"))).find_map(|pid| {
        // A user's TaskEpilog runs in the same cgroup, under any title that it likes.
        is_root(pid).then(|| job_in_title(&fs::read(format!("/proc/{pid}/cmdline")).ok()?))?
    })
}

/// By its real user id, since a user can start a set-user-id program under any title too.
fn is_root(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    status.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"Uid:\t0\t"))
}
