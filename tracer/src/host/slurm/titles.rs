//! Finds the id of a running job whose folder is named by SLUID.

use std::fs;

use super::path::job_in_title;
use crate::host::{
    cgroup::{self, Hierarchy},
    procfs::real_uid,
};

/// The id in the title of one of the job's `slurmstepd`.
pub fn job_id(hierarchy: &Hierarchy, job_cgroup: &str) -> Option<u32> {
    let steps = hierarchy.children(job_cgroup);
    steps.iter().flat_map(|step| hierarchy.pids(&cgroup::child(step, "slurm"))).find_map(|pid| {
        // A user's TaskEpilog runs in the same cgroup, under any title that it likes.
        real_uid(pid).filter(|&uid| uid == 0)?;
        job_in_title(&fs::read(format!("/proc/{pid}/cmdline")).ok()?)
    })
}
