//! Decides whether a job lost a process, and never says "no" for a time that nobody watched.

use super::{
    attempt::{Attempt, NodeRecord, Tier},
    job::{Job, jobs},
    select::{Reach, Selection},
};
use crate::event::{Action, Event, JobRef, agree};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Killed,
    /// Every attempt was watched throughout on the nodes heard from, with no kill.
    Spared,
    /// No kill was seen, but there may have been one.
    Open(Doubt),
    /// No event is about it.
    Unknown,
}

/// The gravest comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// A file that may tell of the job could not be read whole.
    Unread,
    /// The tracer started late, stopped for a while or lost records.
    Unwatched {
        node: String,
    },
    /// The job was requeued, and nothing is on record of this attempt, counted from 1.
    MissingAttempt(u64),
    /// Its environment counts an earlier attempt that is not on record, if it is its own.
    MaybeRequeued,
    /// A job that may be one of the array's elements lost a process.
    PossibleElement,
    /// Nothing tells of its end.
    NoEnd {
        node: String,
    },
    Running,
}

impl Verdict {
    pub fn of(selection: &Selection) -> Self {
        let Selection { asked, events, .. } = selection;
        let jobs = jobs(events);
        let of_step = || jobs.iter().flat_map(Job::events).filter(|event| asked.covers_step(event));
        if of_step().next().is_none() {
            return Self::Unknown;
        }
        if of_step().any(|event| event.action() == Action::OomKill || event.oom_kills > Some(0)) {
            return Self::Killed;
        }

        let losses: Vec<_> =
            events.iter().filter(|event| event.lost.is_some_and(|lost| lost.kills > 0)).collect();
        let attempts = jobs.iter().flat_map(|job| &job.attempts);
        let mut doubts: Vec<_> = attempts.flat_map(|it| on_nodes(it, asked, &losses)).collect();
        if !matches!(selection.reach, Reach::OwnAttempt { .. }) {
            doubts.extend(jobs.iter().filter_map(missing_attempt));
        }
        doubts.extend(selection.unread.first().map(|_| Doubt::Unread));
        let killed = selection.possible_elements.iter().find(|&&(_, kills)| kills > 0);
        doubts.extend(killed.map(|_| Doubt::PossibleElement));
        doubts.into_iter().min().map_or(Self::Spared, Self::Open)
    }
}

fn missing_attempt(job: &Job) -> Option<Doubt> {
    let is_missing =
        |(attempt, earlier): &(&Attempt, u32)| attempt.identity.claimed_restarts() > Some(*earlier);
    let (attempt, earlier) = job.attempts.iter().zip(0..).find(is_missing)?;
    Some(match attempt.detail(|slurm| slurm.restart_count) {
        Some(_) => Doubt::MissingAttempt(u64::from(earlier) + 1),
        None => Doubt::MaybeRequeued,
    })
}

fn on_nodes(attempt: &Attempt, asked: &JobRef, losses: &[&Event]) -> Vec<Doubt> {
    let is_whole_job = asked.step().is_none();
    let began_unseen = is_whole_job && began_unseen(attempt);
    let tier = if is_whole_job { Tier::Job } else { Tier::Step };
    let on_node = |node: &NodeRecord| {
        node.events.iter().find(|event| asked.covers_step(event))?;
        let lives: Vec<_> = node.summaries(tier).filter(|life| asked.covers_step(life)).collect();
        let name = node.name.to_owned();
        let Some(last) = lives.last() else { return Some(Doubt::NoEnd { node: name }) };
        if began_unseen || has_gap(&lives, losses) {
            Some(Doubt::Unwatched { node: name })
        } else if last.action() == Action::Snapshot {
            Some(Doubt::Running)
        } else {
            (is_whole_job && has_unfinished_life(node)).then_some(Doubt::NoEnd { node: name })
        }
    };
    attempt.nodes.iter().filter_map(on_node).collect()
}

/// `lives` are the summaries of one job or step on one node.
fn has_gap(lives: &[&Event], losses: &[&Event]) -> bool {
    let (Some(first), Some(last)) = (lives.first(), lives.last()) else { return false };
    let ends = || lives.iter().filter(|life| life.action() != Action::Snapshot);
    // A whole life may have passed between two runs of the tracer.
    let restarted = ends().any(|life| life.agent != first.agent);
    let overlaps = |loss: &&Event| {
        let (from, to) = (loss.start(), loss.event.end.unwrap_or(loss.timestamp));
        let is_ours = agree(loss.uid(), last.uid()) && agree(loss.job_id(), last.job_id());
        is_ours && loss.host.name == last.host.name && from <= last.timestamp && to >= first.start()
    };
    let partial = lives.iter().any(|life| life.oomtrace.complete == Some(false));
    partial || restarted || losses.iter().any(overlaps)
}

/// Whether a step ended after the job last did.
fn has_unfinished_life(node: &NodeRecord) -> bool {
    let ended = node.summaries(Tier::Job).last().map(|life| life.timestamp);
    let mut parts = node.summaries(Tier::Step).chain(node.summaries(Tier::Task));
    parts.any(|part| Some(part.start()) > ended)
}

/// An allocation with no batch or extern step has no cgroup between its steps, so a step that ran
/// before the tracer started shows only as a missing number.
fn began_unseen(attempt: &Attempt) -> bool {
    let numbers = attempt.events().filter_map(Event::step).map(|step| step.parse::<u32>().ok());
    let is_first = attempt.identity.claimed_restarts() <= Some(0)
        && attempt.detail(|slurm| slurm.het_job_id).is_none();
    is_first && attempt.unheard_nodes() == 0 && numbers.min().flatten() > Some(0)
}
