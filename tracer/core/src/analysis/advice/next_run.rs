//! What a job's record as a whole allows to be said about its next run.

use super::{
    ask::Room,
    remedy::Remedy,
    sizing::{Fit, Sizing},
};
use crate::{
    analysis::{
        attempt::Attempt,
        full::Full,
        job::{Job, jobs},
        kills,
    },
    event::Event,
};

pub enum NextRun<'a> {
    /// `kill` is the one at the largest limit of the job's own.
    AvoidKill {
        kill: &'a Event,
        all: Vec<&'a Event>,
    },
    /// There was a kill, whose details are not on record.
    PeakCutShort,
    /// The job was seen only in part, and would otherwise be told to ask for less.
    PeakUncertain,
    Request {
        sizing: Sizing,
        is_running: bool,
        job: &'a Event,
    },
}

impl<'a> NextRun<'a> {
    /// None if the jobs have no peak.
    pub fn after(jobs: &'a [Job<'a>]) -> Option<Self> {
        let attempts: Vec<_> = jobs.iter().flat_map(|job| still_telling(&job.attempts)).collect();
        let all = kills::among(attempts.iter().flat_map(|attempt| attempt.events()));
        let limit = |kill: &Event| kill.oom.as_ref().and_then(|oom| oom.limit_bytes);
        let is_own = |kill: &Event| !Full::of(kill).is_some_and(Full::is_shared);
        if let Some(&kill) = all.iter().rev().max_by_key(|kill| (is_own(kill), limit(kill))) {
            return Some(Self::AvoidKill { kill, all });
        }
        let sizing = Sizing::of(&attempts)?;
        let is_complete = attempts.iter().all(|attempt| attempt.is_complete());
        Some(if attempts.iter().any(|attempt| attempt.kill_count() > 0) {
            Self::PeakCutShort
        } else if !is_complete && matches!(sizing.fit, Fit::Loose | Fit::Good) {
            Self::PeakUncertain
        } else {
            let is_running = attempts.iter().any(|attempt| attempt.is_running());
            Self::Request { sizing, is_running, job: attempts[0].best_named() }
        })
    }
}

/// The option to submit the job with next time, if more or less memory is the remedy.
pub fn request(events: &[Event]) -> Option<String> {
    let jobs = jobs(events);
    let room = match NextRun::after(&jobs)? {
        NextRun::Request { sizing, .. } => sizing.room,
        NextRun::AvoidKill { kill, .. } => match Remedy::of(kill)? {
            Remedy::More(room) | Remedy::ShareBetweenSteps(room) | Remedy::FindLeak(room) => room,
            _ => return None,
        },
        NextRun::PeakCutShort | NextRun::PeakUncertain => return None,
    };
    match room {
        Room::Enough(ask) | Room::Scarce(ask) => Some(ask.to_string()),
        Room::Exhausted => None,
    }
}

/// An attempt under a smaller limit than the last one's has been overtaken.
fn still_telling<'a>(attempts: &'a [Attempt<'a>]) -> impl Iterator<Item = &'a Attempt<'a>> {
    let limit = |attempt: &Attempt| attempt.fullest().limit();
    attempts.iter().filter(move |attempt| limit(attempt) >= attempts.last().and_then(limit))
}
