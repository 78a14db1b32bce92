//! What would have kept a killed process alive.

use std::mem::discriminant;

use super::{ask::Room, growth::Growth};
use crate::{
    analysis::{
        full::{Full, job_limit},
        kills::same_reason,
    },
    event::{Cause, Event, MIB, Oom},
};

/// Steady growth for less time than this is a program loading its data.
const LEAK_MS: u64 = 30_000;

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
    MapLess,
    DrainSockets,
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
            (_, Some(Cause::PageTables)) => Self::MapLess,
            (_, Some(Cause::Sockets)) => Self::DrainSockets,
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
pub fn half_again(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 2)
}

/// The largest of several sizes and the median of the rest, if it is at least half as large again.
pub fn imbalance(sizes: impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable();
    let largest = sizes.pop()?;
    let median = *sizes.get(sizes.len() / 2)?;
    (largest >= half_again(median) && largest - median >= 16 * MIB).then_some((largest, median))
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

/// What may do in place of more memory.
pub enum Alternative {
    FewerProcesses,
    /// This task held far more than the others of its step.
    EvenOut {
        task: u32,
    },
}

impl Alternative {
    pub fn of(kill: &Event) -> Option<Self> {
        let oom = kill.oom.as_ref()?;
        if oom.cause == Some(Cause::ManyProcesses) {
            return Some(Self::FewerProcesses);
        }
        let tasks = || oom.tasks.iter().filter(|row| row.step.as_ref() == kill.step());
        let (largest, _) = imbalance(tasks().map(|row| row.used_bytes))?;
        let row = tasks().find(|row| row.used_bytes == largest)?;
        Some(Self::EvenOut { task: row.rank.or(row.task)? })
    }
}
