//! What would have kept a killed process alive.

use std::mem::discriminant;

use super::{
    alternative::Alternative,
    ask::{Room, Terms},
    estimate::Estimate,
};
use crate::{
    analysis::{
        full::{Full, job_limit},
        kills::same_reason,
    },
    event::{Cause, Event, Oom},
};

/// What would have kept a process alive.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// A larger limit, or the alternative to one.
    More(Box<Increase>, Option<Alternative>),
    RemoveFiles,
    FlushWrites,

    /// A larger limit for a cgroup that is not Slurm's.
    RaiseCgroup,
    LoosenBinding,
    /// The job itself held most of what it shares with others.
    Shrink,
    /// The job was not at fault.
    Retry,
    /// A node ran out, and the victim was in no job.
    RelieveNode,
}

impl Remedy {
    /// None where the event does not show what was full, or how large it was.
    pub fn of(kill: &Event) -> Option<Self> {
        let oom = kill.oom.as_ref()?;
        let full = Full::of(kill)?;
        let held = oom.job.as_ref().map(|job| job.used_bytes).or(kill.used());
        let held_most = oom.limit_bytes.is_some_and(|limit| held > Some(limit / 2));
        Some(match (full, oom.cause) {
            (Full::Numa, _) => Self::LoosenBinding,
            (Full::Node, _) if !kill.in_a_job() => Self::RelieveNode,
            (Full::Node | Full::Above, _) if held_most => Self::Shrink,
            (Full::Node | Full::Above, _) => Self::Retry,
            (_, Some(Cause::Newer(_))) => return None,
            (_, Some(Cause::Tmpfs)) => Self::RemoveFiles,
            (_, Some(Cause::DirtyCache)) => Self::FlushWrites,

            // A scrap of a kernel log that names no cgroup may well be about a job.
            (Full::Foreign, _) if oom.cgroup.is_none() => return None,
            (Full::Inner | Full::Foreign, _) => Self::RaiseCgroup,
            (Full::Step | Full::Job, _) => {
                let alternative = Alternative::of(kill, oom);
                Self::More(Increase::of(kill, oom, full, alternative.as_ref())?.into(), alternative)
            }
        })
    }

    /// What to ask for the whole job, if that would help.
    pub fn for_job(&self) -> Option<Room> {
        if let Self::More(increase, _) = self { increase.job } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Increase {
    pub estimate: Estimate,
    /// For the job. None if it has room for its step's new limit.
    pub job: Option<Room>,
    /// For the `srun` of a step whose limit does not follow the job's.
    pub step: Option<Room>,
}

impl Increase {
    fn of(kill: &Event, oom: &Oom, full: Full, alternative: Option<&Alternative>) -> Option<Self> {
        let limit = oom.limit_bytes?;

        let estimate = Estimate::of(kill, oom, limit, alternative);
        let job_limit = if full == Full::Job { Some(limit) } else { job_limit(oom) };
        let (terms, need) = (Terms::of(kill, job_limit.unwrap_or(limit)), estimate.bytes);
        let may_set_its_own = kill.is_launched_by_srun()
            && kill.slurm.as_ref().is_some_and(|it| it.steps_set_memory == Some(true));
        let for_step = |limit| Some(terms.for_step(limit).room(need));
        let (job, step) = match job_limit {
            Some(job) if job <= limit => {
                // A step that asked for all of the job would be held to that in a larger one.
                let is_held = may_set_its_own && kill.limit() == Some(job);
                (Some(terms.room(need)), for_step(limit).filter(|_| is_held))
            }
            Some(job) if !may_set_its_own && terms.gives_share(limit) => {
                (Some(terms.room((need as f64 * job as f64 / limit.max(1) as f64) as u64)), None)
            }
            job => {
                let used = oom.job.as_ref().map_or(0, |job| job.used_bytes.saturating_sub(limit));
                let in_all = need.saturating_add(used);
                (job.is_none_or(|job| in_all > job).then(|| terms.room(in_all)), for_step(limit))
            }
        };
        Some(Self { estimate, job, step })
    }
}

/// The first of the other kills that the remedy for `first` would not have prevented.
pub fn with_another_remedy<'a>(first: &Event, others: &[&'a Event]) -> Option<&'a Event> {
    let kind = |kill| Remedy::of(kill).map(|remedy| discriminant(&remedy));
    others.iter().copied().find(|kill| !same_reason(first, kill) && kind(kill) != kind(first))
}

/// The owner of such a job may take the kill for a full GPU.
pub fn has_gpus(kill: &Event) -> bool {
    let request = kill.slurm.as_ref().and_then(|slurm| slurm.request).unwrap_or_default();
    request.gpus > Some(0) || request.mem_per_gpu_bytes.is_some()
}
