//! Checks what Slurm has really done for the jobs that run now, which its files may not show.

use oomtrace_core::event::{Event, Finding};

use crate::host::usage::{Detail, Subject, Usage};

pub fn check(usage: &Usage) -> Option<Finding> {
    // A cgroup that holds nothing yet may be one that Slurm is still setting up.
    let in_use = |subject: &Subject| {
        usage.snapshot(subject, Detail::Table).filter(|event| {
            event.slurm.is_some() && event.memory.as_ref().is_some_and(|m| m.used_bytes > Some(0))
        })
    };
    let steps = usage.jobs().iter().flat_map(|job| usage.parts(job)).collect::<Vec<_>>();
    let verdicts = steps.iter().filter_map(|step| {
        let event = in_use(step).filter(|event| event.step().is_some_and(|s| &**s != "extern"))?;
        Some(judge(&event, !usage.parts(step).is_empty()))
    });
    verdicts.max_by_key(|finding| finding.status)
}

fn judge(step: &Event, has_tasks: bool) -> Finding {
    let job = step.job_id().map_or("A running job".into(), |id| format!("Job {id}"));
    if step.memory.as_ref().and_then(|memory| memory.limit_bytes).is_none() {
        Finding::warning(
            "running_jobs",
            format!("{job} has a step with no memory limit"),
            "set ConstrainRAMSpace=yes in cgroup.conf, and restart slurmd",
        )
    } else if !has_tasks {
        Finding::warning(
            "running_jobs",
            format!("{job} has a step whose tasks have no cgroups of their own"),
            "set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, and restart slurmd",
        )
    } else {
        Finding::ok("running_jobs", "Every running step has a limit, and a cgroup for each task")
    }
}
