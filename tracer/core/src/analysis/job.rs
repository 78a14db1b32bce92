//! Joins lives into attempts, and attempts into jobs. A shared number alone joins nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    attempt::Attempt,
    life::{LONGEST_SILENCE, Life, lives},
};
use crate::event::{Event, JobIdentity, agree};

/// How far the nodes of one job may disagree about when it ran. Their clocks differ, and Slurm
/// takes time to end a job's steps.
const SKEW: SignedDuration = SignedDuration::from_secs(60);

/// A plain job, an array's element, a heterogeneous job's component, or an `oomtrace run`.
pub struct Job<'a> {
    /// In the order in which they ran, and never empty.
    pub attempts: Vec<Attempt<'a>>,
}

/// The jobs that the events tell of, by id and then in the order in which they ran.
pub fn jobs<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Job<'a>> {
    let mut by_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for life in lives(events) {
        by_id.entry(life.identity.id()).or_default().push(life);
    }
    by_id.into_values().flat_map(|lives| join_requeued(attempts(lives))).collect()
}

impl<'a> Job<'a> {
    pub fn last(&self) -> &Attempt<'a> {
        self.attempts.last().expect("a job has an attempt")
    }

    pub fn identity(&self) -> &JobIdentity {
        &self.last().identity
    }

    pub fn start(&self) -> Timestamp {
        self.attempts[0].start
    }

    pub fn events(&self) -> impl Iterator<Item = &'a Event> {
        self.attempts.iter().flat_map(Attempt::events)
    }

    pub fn kill_count(&self) -> u64 {
        self.attempts.iter().map(Attempt::kill_count).sum()
    }
}

fn join_requeued(attempts: Vec<Attempt>) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    for attempt in attempts {
        let next = &attempt.identity;
        let same_origin = jobs.iter_mut().rfind(|job| job.identity().has_origin_of(next));
        let requeued = same_origin.filter(|job| {
            let last = job.identity();
            next.claimed_restarts() > last.claimed_restarts().or(Some(0))
                && agree(last.name(), next.name())
        });
        match requeued {
            Some(job) => job.attempts.push(attempt),
            None => jobs.push(Job { attempts: vec![attempt] }),
        }
    }
    jobs
}

/// The lives are of one job id, in the order in which they began.
fn attempts(lives: Vec<Life>) -> Vec<Attempt> {
    // An attempt has one batch step at most, which lasts as long as it does.
    let (batches, others): (Vec<_>, Vec<_>) =
        lives.into_iter().partition(|life| life.steps.contains("batch"));
    let mut drafts: Vec<_> = batches.into_iter().map(Draft::new).collect();
    for life in others {
        let fitting = drafts.iter_mut().rev().filter(|draft| draft.admits(&life));
        match fitting.min_by_key(|draft| draft.distance(&life)) {
            Some(draft) => draft.add(life),
            None => drafts.push(Draft::new(life)),
        }
    }
    drafts.sort_by_key(|draft| draft.start);
    drafts.into_iter().map(|it| Attempt::new(it.identity, it.start, it.events)).collect()
}

/// An attempt that may yet get more lives.
struct Draft<'a> {
    identity: JobIdentity,
    /// When the cgroup that held its batch step was made and removed.
    batch: Option<(Option<Timestamp>, Option<Timestamp>)>,
    start: Timestamp,
    end: Timestamp,
    /// The nodes that each step ran on, and when it was last heard of.
    steps: HashMap<&'a str, (HashSet<&'a str>, Timestamp)>,
    events: Vec<&'a Event>,
}

impl<'a> Draft<'a> {
    fn new(life: Life<'a>) -> Self {
        let mut draft = Self {
            identity: life.identity.clone(),
            batch: life.steps.contains("batch").then_some((life.made, life.removed)),
            start: life.start,
            end: life.end,
            steps: HashMap::new(),
            events: Vec::new(),
        };
        draft.add(life);
        draft
    }

    fn add(&mut self, life: Life<'a>) {
        self.identity.learn(&life.identity);
        (self.start, self.end) = (self.start.min(life.start), self.end.max(life.end));
        for step in life.steps {
            let (nodes, end) = self.steps.entry(step).or_default();
            nodes.insert(life.node);
            *end = life.end.max(*end);
        }
        self.events.extend(life.events);
    }

    /// Negative if they overlap.
    fn distance(&self, life: &Life) -> SignedDuration {
        life.start.duration_since(self.end).max(self.start.duration_since(life.end))
    }

    fn admits(&self, life: &Life) -> bool {
        let (ours, theirs) = (&self.identity, &life.identity);
        let is_long_after = |a: Timestamp, b| a.duration_since(b) > SKEW;
        let repeats_a_step = life
            .steps
            .iter()
            .filter_map(|step| self.steps.get(step))
            .any(|(nodes, end)| nodes.contains(life.node) || is_long_after(life.start, *end));
        let nodes = |job: &JobIdentity| job.slurm().and_then(|slurm| slurm.node_list.clone());
        let fits_in_time = match self.batch {
            Some((made, removed)) => {
                !made.is_some_and(|made| is_long_after(made, life.end))
                    && !removed.is_some_and(|removed| is_long_after(life.start, removed))
            }
            None if self.distance(life).is_negative() => true,
            None => agree(ours.name(), theirs.name()) && agree(nodes(ours), nodes(theirs)),
        };
        ours.has_origin_of(theirs)
            && ours.may_be_attempt(theirs)
            && !repeats_a_step
            && fits_in_time
            && self.distance(life) < LONGEST_SILENCE
    }
}
