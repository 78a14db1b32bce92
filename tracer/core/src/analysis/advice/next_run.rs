//! What a job's record as a whole allows to be said about its next run.

use std::slice;

use super::{
    ask::{Ask, Room},
    remedy::Remedy,
    sizing::Sizing,
};
use crate::{
    analysis::{
        aftermath::Failures, attempt::Attempt, full::Full, job::Job, kills, select::Selection,
        tools, totals,
    },
    event::{Event, Text},
};

pub enum NextRun<'a> {
    /// `kill` is the one whose remedy goes furthest.
    AvoidKill {
        kill: &'a Event,
        all: Vec<&'a Event>,
    },
    /// There was a kill, whose details are not on record.
    PeakCutShort,
    /// The figures would allow a smaller request, but cannot be relied on for that.
    NoSmaller(Hold),
    Request {
        sizing: Sizing,
        is_running: bool,
    },
}

/// Why a peak may be lower than what the job needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// It did not run to a good end, so its largest phase may have been yet to come.
    EndedEarly,
    /// Its largest command failed, or one failed under `ulimit -v`.
    CommandFailed(Text),
    SeenInPart,
    UnheardNodes,
    UnheardElements,
    /// This command takes less under a lower limit.
    SizesItself(Text),
}

impl<'a> NextRun<'a> {
    /// None if the jobs have no peak. `is_read_whole` is false if a file could not be read.
    pub fn after(jobs: &'a [Job<'a>], is_read_whole: bool) -> Option<Self> {
        let attempts: Vec<_> = jobs.iter().flat_map(|job| still_telling(&job.attempts)).collect();
        let all = kills::among(attempts.iter().flat_map(|attempt| attempt.events()));
        if let Some(kill) = furthest(&all) {
            return Some(Self::AvoidKill { kill, all });
        }
        if attempts.iter().any(|attempt| attempt.kill_count() > 0) {
            return Some(Self::PeakCutShort);
        }
        let sizing = Sizing::of(&attempts)?;
        let hold = jobs.iter().find_map(hold).or((!is_read_whole).then_some(Hold::SeenInPart));
        let is_running = attempts.iter().any(|attempt| attempt.is_running());
        Some(match hold.filter(|_| sizing.had_enough()) {
            Some(hold) => Self::NoSmaller(hold),
            None => Self::Request { sizing, is_running },
        })
    }

    /// For all that an id takes in. The components of a heterogeneous job share no one request.
    pub fn of(selection: &Selection, jobs: &'a [Job<'a>]) -> Option<Self> {
        let is_read_whole = selection.unread.is_empty();
        match jobs {
            _ if selection.is_array() => Self::after_array(jobs, is_read_whole),
            [_] => Self::after(jobs, is_read_whole),
            _ => None,
        }
    }

    /// An array may have more elements than these.
    fn after_array(jobs: &'a [Job<'a>], is_read_whole: bool) -> Option<Self> {
        let count = jobs.iter().find_map(|job| job.last().detail(|slurm| slurm.array_task_count));
        let is_short = count.is_some_and(|count| jobs.len() < count as usize);
        Some(match Self::after(jobs, is_read_whole)? {
            Self::Request { sizing, .. } if is_short && sizing.had_enough() => {
                Self::NoSmaller(Hold::UnheardElements)
            }
            next => next,
        })
    }

    /// The option to submit the job with. A peak so far is no ground for one.
    pub fn ask(&self) -> Option<Ask> {
        match self {
            Self::AvoidKill { kill, .. } => Remedy::of(kill)?.for_job()?.ask(),
            Self::Request { sizing, is_running: true } if sizing.had_enough() => None,
            Self::Request { sizing, .. } => sizing.room.ask(),
            Self::PeakCutShort | Self::NoSmaller(_) => None,
        }
    }
}

/// Of kills at the job's own limits, the one that calls for the largest request. Else the first.
pub fn furthest<'a>(kills: &[&'a Event]) -> Option<&'a Event> {
    let is_own = |kill: &Event| !Full::of(kill).is_some_and(Full::is_shared);
    let room = |kill: &Event| Remedy::of(kill)?.for_job();
    kills.iter().rev().copied().max_by_key(|kill| (is_own(kill), room(kill)))
}

/// An attempt under a smaller limit than the last one's has been overtaken.
fn still_telling<'a>(attempts: &'a [Attempt<'a>]) -> impl Iterator<Item = &'a Attempt<'a>> {
    let limit = |attempt: &Attempt| attempt.fullest().limit();
    attempts.iter().filter(move |attempt| limit(attempt) >= attempts.last().and_then(limit))
}

fn hold(job: &Job) -> Option<Hold> {
    let last = job.last();
    let (commands, _) = totals::commands(last);
    let commands = || commands.iter().map(|(command, _)| command);
    let largest_failed = commands().next().filter(|it| it.failed.is_some());
    let failed = largest_failed
        .or(commands().find(|it| it.address_limit_bytes.is_some() && it.failed.is_some()));
    let sizes_itself = commands().find(|it| tools::sizes_itself_from_limit(&it.name));
    let has_all_attempts =
        last.detail(|slurm| slurm.restart_count) < Some(job.attempts.len() as u32);
    let holds = [
        Failures::ended_early(last).then_some(Hold::EndedEarly),
        failed.map(|command| Hold::CommandFailed(command.name.clone())),
        (!(has_all_attempts && job.attempts.iter().all(Attempt::is_complete)))
            .then_some(Hold::SeenInPart),
        (last.unheard_nodes() > 0).then_some(Hold::UnheardNodes),
        sizes_itself.map(|command| Hold::SizesItself(command.name.clone())),
    ];
    holds.into_iter().flatten().next()
}

/// Two requests for an array in which a few elements need far more than the rest.
pub struct Split {
    pub small: Ask,
    pub large: Room,
    pub large_indices: Vec<u32>,
}

impl Split {
    pub fn of(jobs: &[Job]) -> Option<Self> {
        let element = |job: &Job| {
            let (room, total) = match NextRun::after(slice::from_ref(job), true)? {
                NextRun::Request { sizing, is_running: false } => {
                    (sizing.room, sizing.need.total())
                }
                NextRun::AvoidKill { kill, .. } => (Remedy::of(kill)?.for_job()?, u64::MAX),
                _ => return None,
            };
            Some((room, total, job.last().detail(|slurm| slurm.array_task_id)?))
        };
        let count = jobs.first()?.last().detail(|slurm| slurm.array_task_count);
        let mut elements: Vec<_> = jobs.iter().map(element).collect::<Option<_>>()?;
        elements.sort_unstable();
        count.is_none_or(|count| count as usize == elements.len()).then_some(())?;
        // The large ones are a third at most, and each needs twice as much as any other.
        let is_gap = |&at: &usize| {
            elements[at].1 / 2 >= elements[at - 1].1 && elements[at].0 > elements[at - 1].0
        };
        let at = ((elements.len() * 2).div_ceil(3).max(1)..elements.len()).find(is_gap)?;
        let large_indices = elements[at..].iter().map(|it| it.2).collect();
        Some(Self { small: elements[at - 1].0.ask()?, large: elements.last()?.0, large_indices })
    }
}
