//! Cuts events into lives. A life is the time from when Slurm makes a job's cgroup on one node to
//! when it removes it. It removes it whenever no step is left, so an attempt can have many.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::attempt::Tier;
use crate::event::{Action, Event, JobIdentity, agree};

/// Where nothing else tells, events this far apart are taken for those of different jobs.
pub const LONGEST_SILENCE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub struct Life<'a> {
    pub identity: JobIdentity,
    pub node: &'a str,
    /// When the cgroup was made and removed, if that was seen.
    pub made: Option<Timestamp>,
    pub removed: Option<Timestamp>,
    /// The first and the last that is known of it.
    pub start: Timestamp,
    pub end: Timestamp,
    /// The steps in which the probes saw a program.
    pub steps: BTreeSet<&'a str>,
    pub events: Vec<&'a Event>,
}

/// The lives that the events tell of, in the order in which they began.
pub fn lives<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Life<'a>> {
    let mut events: Vec<_> = events.into_iter().collect();
    events.sort_by_key(|event| (event.timestamp, event.action() == Action::JobEnd));
    let mut by_place: BTreeMap<_, Vec<Life>> = BTreeMap::new();
    // Backwards, because it is a life's last event that says when it began.
    for event in events.into_iter().rev().filter(|event| !event.is_about_tracer()) {
        let Some(mut identity) = JobIdentity::of(event) else { continue };
        // The kernel's log gives the victim's own user, and Slurm's helpers in a job are root's.
        identity.owner.take_if(|owner| *owner == 0 && event.oomtrace.source.is_some());
        let lives = by_place.entry((event.job_id(), event.node_name())).or_default();
        let is_end = event.action() == Action::JobEnd;
        match lives.iter_mut().rfind(|life| !is_end && life.holds(event, &identity)) {
            Some(life) => life.add(event, &identity),
            None => lives.push(Life::ending_with(event, identity)),
        }
    }
    let mut lives: Vec<_> = by_place.into_values().flatten().collect();
    lives.iter_mut().for_each(|life| life.events.reverse());
    lives.sort_by_key(|life| life.start);
    lives
}

impl<'a> Life<'a> {
    fn ending_with(event: &'a Event, identity: JobIdentity) -> Self {
        let mut life = Self {
            identity: identity.clone(),
            node: event.node_name(),
            made: None,
            removed: (event.action() == Action::JobEnd).then_some(event.timestamp),
            start: event.timestamp,
            end: event.timestamp,
            steps: BTreeSet::new(),
            events: Vec::new(),
        };
        life.add(event, &identity);
        life
    }

    fn holds(&self, event: &Event, identity: &JobIdentity) -> bool {
        let cgroup = |job: &JobIdentity| job.slurm().and_then(|slurm| slurm.cgroup_id.clone());
        if self.made.is_some_and(|made| event.timestamp < made) {
            return false;
        }
        if let Some((ours, theirs)) = cgroup(&self.identity).zip(cgroup(identity)) {
            return ours == theirs;
        }
        // Root may have run a program in the job before its owner did.
        let user = |job: &JobIdentity| job.owner.filter(|&owner| owner != 0);
        agree(user(&self.identity), user(identity))
            && self.identity.may_be_attempt(identity)
            && self.start.duration_since(event.timestamp) < LONGEST_SILENCE
    }

    fn add(&mut self, event: &'a Event, identity: &JobIdentity) {
        self.identity.learn(identity);
        self.start = self.start.min(event.start());
        if Tier::of(event) == Some(Tier::Job) {
            self.made = self.made.or(event.event.start);
        }
        let ran = event.task().is_some() || event.process.is_some() || !event.commands.is_empty();
        let is_seen = ran && event.oomtrace.source.is_none();
        self.steps.extend(event.step().filter(|_| is_seen).map(|step| &**step));
        self.events.push(event);
    }
}
