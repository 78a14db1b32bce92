//! What to change, decided from events. `render` puts it in words.

mod ask;
mod growth;
mod sizing;

pub use ask::{Ask, Room};
pub use growth::Growth;
pub use sizing::{Fit, MARGIN_PERCENT, Sizing};

use crate::event::{Cause, Event, Level, Oom};

/// Steady growth for less time than this is a program loading its data.
const LEAK_MS: u64 = 30_000;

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

/// What would have kept a process alive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// A larger limit for the job.
    More(Room),
    /// A larger limit for the step. `within_job` if the job's limit has room for it.
    MoreForStep {
        room: Room,
        within_job: bool,
    },
    /// Steps that ran at once need a share each, or room for all.
    ShareBetweenSteps(Room),
    /// Finding a leak, unless the growth is meant.
    FindLeak(Room),
    RemoveFiles,
    FlushWrites,
    ReleaseKernelMemory,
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
        let victims = kill.memory.as_ref().and_then(|memory| memory.used_bytes);
        let held = oom.job.as_ref().map(|job| job.used_bytes).or(victims);
        let held_most = oom.limit_bytes.is_some_and(|limit| held > Some(limit / 2));
        Some(match (full, oom.cause) {
            (Full::Numa, _) => Self::LoosenBinding,
            (Full::Node, _) if !kill.in_a_job() => Self::RelieveNode,
            (Full::Node | Full::Above, _) if held_most => Self::Shrink,
            (Full::Node | Full::Above, _) => Self::Retry,
            (_, Some(Cause::Tmpfs)) => Self::RemoveFiles,
            (_, Some(Cause::DirtyCache)) => Self::FlushWrites,
            (_, Some(Cause::Kernel)) => Self::ReleaseKernelMemory,
            // A scrap of a kernel log that names no cgroup may well be about a job.
            (Full::Foreign, _) if oom.cgroup.is_none() => return None,
            (Full::Inner | Full::Foreign, _) => Self::RaiseCgroup,
            (Full::Step | Full::Job, _) => Self::more(kill, oom, full)?,
        })
    }

    fn more(kill: &Event, oom: &Oom, full: Full) -> Option<Self> {
        let limit = oom.limit_bytes?;
        let need = half_again(limit.saturating_add(oom.kinds.swap_bytes.unwrap_or(0)));
        let room = Room::find(need, limit, kill);
        Some(match job_limit(oom) {
            Some(job) if full == Full::Step && job > limit => {
                Self::MoreForStep { room, within_job: need <= job }
            }
            None if full == Full::Step => Self::MoreForStep { room, within_job: false },
            _ if oom.cause == Some(Cause::OtherStep) => Self::ShareBetweenSteps(room),
            _ if matches!(Growth::of(&oom.history), Some(Growth::Steady { ms: LEAK_MS.., .. })) => {
                Self::FindLeak(room)
            }
            _ => Self::More(room),
        })
    }
}

/// A kill shows only that the limit was too small, so the next try is a good deal larger.
fn half_again(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 2)
}

fn job_limit(oom: &Oom) -> Option<u64> {
    oom.job.as_ref()?.limit_bytes
}

/// The largest of several sizes and the median of the rest, if it is at least half as large again.
pub fn imbalance(sizes: impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable();
    let largest = sizes.pop()?;
    let median = *sizes.get(sizes.len() / 2)?;
    (largest >= half_again(median) && largest - median >= 16 * crate::event::MIB)
        .then_some((largest, median))
}
