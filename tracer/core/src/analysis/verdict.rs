//! Decides whether a job lost a process, and never says "no" for a time that nobody watched.

use super::{Attempt, NodeRecord, Tier, attempts};
use crate::event::{Action, Event, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Killed,
    /// Watched throughout on the nodes heard from, with no kill.
    Spared,
    /// No kill was seen, but there may have been one on this node.
    Open {
        node: String,
        doubt: Doubt,
    },
    /// No event is about it.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The tracer started late, stopped for a while or lost records.
    Unwatched,
    /// Nothing tells of its end.
    NoEnd,
    Running,
}

impl Verdict {
    /// The verdict on the jobs that the events tell of, or on one step of theirs.
    pub fn of(events: &[Event], step: Option<&Text>) -> Self {
        let is_asked = |event: &Event| step.is_none() || event.step() == step;
        let attempts = attempts(events);
        let asked = || attempts.iter().flat_map(Attempt::events).filter(|event| is_asked(event));
        if asked().next().is_none() {
            return Self::Unknown;
        }
        if asked().any(|event| event.action() == Action::OomKill || event.oom_kills > Some(0)) {
            return Self::Killed;
        }

        let losses: Vec<_> =
            events.iter().filter(|event| event.lost.is_some_and(|lost| lost.kills > 0)).collect();
        let scope = if step.is_some() { Tier::Step } else { Tier::Job };
        let mut doubts = Vec::new();
        for attempt in &attempts {
            if step.is_none() && began_unseen(attempt) {
                doubts.push((Doubt::Unwatched, attempt.nodes[0].name));
            }
            for node in attempt.nodes.iter().filter(|node| node.events.iter().any(|e| is_asked(e)))
            {
                let lives: Vec<_> = node.summaries(scope).filter(|life| is_asked(life)).collect();
                let unfinished = step.is_none() && has_unfinished_life(node);
                let doubt = doubt(&lives, &losses).or(unfinished.then_some(Doubt::NoEnd));
                doubts.extend(doubt.map(|doubt| (doubt, node.name)));
            }
        }
        match doubts.into_iter().min() {
            Some((doubt, node)) => Self::Open { node: node.into(), doubt },
            None => Self::Spared,
        }
    }
}

fn doubt(lives: &[&Event], losses: &[&Event]) -> Option<Doubt> {
    let (Some(first), Some(last)) = (lives.first(), lives.last()) else {
        return Some(Doubt::NoEnd);
    };
    let ends = || lives.iter().filter(|life| life.action() != Action::Snapshot);
    // A whole life may have passed between two runs of the tracer.
    let restarted = ends().any(|life| life.agent != first.agent);
    let overlaps = |loss: &&Event| {
        let (from, to) = (loss.start(), loss.event.end.unwrap_or(loss.timestamp));
        loss.host.name == last.host.name && from <= last.timestamp && to >= first.start()
    };
    let partial = lives.iter().any(|life| life.oomtrace.complete == Some(false));
    if partial || restarted || losses.iter().any(overlaps) {
        return Some(Doubt::Unwatched);
    }
    (last.action() == Action::Snapshot).then_some(Doubt::Running)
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
    let is_first = attempt.detail(|slurm| slurm.restart_count.or(slurm.het_job_id)).is_none();
    is_first && attempt.unheard_nodes() == 0 && numbers.min().flatten() > Some(0)
}
