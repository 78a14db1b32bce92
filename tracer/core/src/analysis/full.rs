//! Whose limit a kill was at.

use crate::event::{Cause, Event, Level, Oom};

/// What was full, seen from the victim's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Full {
    Step,
    /// The job's limit, or that of an `oomtrace run`.
    Job,
    /// A cgroup that the job made itself.
    Inner,
    /// A cgroup that holds more than the job.
    Above,
    /// A cgroup that has nothing to do with a job.
    Foreign,
    Numa,
    Node,
}

impl Full {
    pub fn of(kill: &Event) -> Option<Self> {
        let oom = kill.oom.as_ref()?;
        let is_runs_own = job_limit(oom).is_none_or(|limit| Some(limit) == oom.limit_bytes);
        Some(match oom.level? {
            Level::Step => Self::Step,
            Level::Job => Self::Job,
            Level::Numa => Self::Numa,
            Level::Node => Self::Node,
            Level::Newer(_) => return None,
            Level::Cgroup if !kill.in_a_job() => Self::Foreign,
            Level::Cgroup if oom.cause == Some(Cause::OutsideJob) => Self::Above,
            Level::Cgroup if kill.run.is_some() && is_runs_own => Self::Job,
            Level::Cgroup => Self::Inner,
        })
    }

    /// Whether the job shares it with others.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Above | Self::Numa | Self::Node)
    }
}

pub fn job_limit(oom: &Oom) -> Option<u64> {
    oom.job.as_ref()?.limit_bytes
}
