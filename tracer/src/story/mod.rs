//! Joins events into the story of a job: its attempts, and on each node the lives of its cgroup.
//!
//! Slurm removes a job's cgroup whenever no step is left, so one attempt can end many times on a
//! node. A requeued job keeps its id, so only the restart count tells its attempts apart.

pub mod select;
mod verdict;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
pub use verdict::{Doubt, Verdict};

use crate::event::{Action, Event, Memory, Point, Slurm};

/// One run of one job id: of a plain job, an array's element or a heterogeneous job's component.
pub struct Attempt<'a> {
    /// By name, and never empty.
    pub nodes: Vec<Node<'a>>,
}

/// An attempt's part on one node.
pub struct Node<'a> {
    pub name: &'a str,
    /// In time order, and never empty.
    pub events: Vec<&'a Event>,
}

/// What an event that sums up its subject is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Task,
    Step,
    Job,
}

impl Scope {
    /// None for an event that is neither an end nor a snapshot.
    pub fn of(event: &Event) -> Option<Self> {
        match event.action() {
            Action::TaskEnd => Some(Self::Task),
            Action::StepEnd => Some(Self::Step),
            Action::JobEnd => Some(Self::Job),
            Action::Snapshot if event.task().is_some() => Some(Self::Task),
            Action::Snapshot if event.step().is_some() => Some(Self::Step),
            Action::Snapshot => Some(Self::Job),
            _ => None,
        }
    }
}

/// The attempts that the events tell of, by job id and then in the order in which they ran.
pub fn attempts(events: &[Event]) -> Vec<Attempt<'_>> {
    let mut attempts: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for event in events.iter().filter(|event| in_a_job(event)) {
        let nodes = attempts.entry((event.job_id(), restarts(event))).or_default();
        nodes.entry(node_name(event)).or_default().push(event);
    }
    let attempt = |nodes: BTreeMap<_, _>| Attempt {
        nodes: nodes.into_iter().map(|(name, events)| Node::new(name, events)).collect(),
    };
    attempts.into_values().map(attempt).collect()
}

/// The `oom_kill` events, in time order.
pub fn kills<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<&'a Event> {
    let mut kills: Vec<_> =
        events.into_iter().filter(|event| event.action() == Action::OomKill).collect();
    kills.sort_by_key(|kill| kill.timestamp);
    kills
}

/// How many processes were killed, also those whose own events are lost.
pub fn kill_count(events: &[&Event]) -> u64 {
    let counted = |scope| {
        let summaries = events.iter().filter(|event| Scope::of(event) == Some(scope));
        summaries.filter_map(|event| event.oom_kills).fold(0, u64::saturating_add)
    };
    let seen = events.iter().filter(|event| event.action() == Action::OomKill).count() as u64;
    [Scope::Job, Scope::Step, Scope::Task].map(counted).into_iter().fold(seen, u64::max)
}

/// Whether it is about a Slurm job or an `oomtrace run`.
pub fn in_a_job(event: &Event) -> bool {
    event.slurm.is_some() || event.run.is_some()
}

pub fn restarts(event: &Event) -> u32 {
    event.slurm.as_ref().and_then(|slurm| slurm.restart_count).unwrap_or(0)
}

/// Empty where a kernel log names no host.
pub fn node_name(event: &Event) -> &str {
    event.slurm.as_ref().and_then(|slurm| slurm.node.as_ref()).unwrap_or(&event.host.name)
}

/// The number by which the job's owner knows the task.
pub fn rank(event: &Event) -> Option<u32> {
    event.slurm.as_ref().and_then(|slurm| slurm.rank).or(event.task())
}

pub fn peak(event: &Event) -> Option<u64> {
    event.memory.as_ref()?.peak_bytes
}

pub fn limit(event: &Event) -> Option<u64> {
    event.memory.as_ref()?.limit_bytes
}

/// When the subject began, or failing that when it was heard of.
pub fn start(event: &Event) -> Timestamp {
    event.event.start.unwrap_or(event.timestamp)
}

impl<'a> Attempt<'a> {
    pub fn events(&self) -> impl Iterator<Item = &'a Event> {
        self.nodes.iter().flat_map(|node| node.events.iter().copied())
    }

    pub fn summaries(&self, scope: Scope) -> impl Iterator<Item = &'a Event> {
        self.nodes.iter().flat_map(move |node| node.summaries(scope))
    }

    /// An event that knows what the job's environment said, if any does.
    pub fn best_named(&self) -> &'a Event {
        let named = |event: &&Event| event.slurm.as_ref().is_some_and(|s| s.job_name.is_some());
        self.events().find(named).unwrap_or(self.nodes[0].events[0])
    }

    pub fn detail<T>(&self, field: impl Fn(&'a Slurm) -> Option<T>) -> Option<T> {
        self.events().find_map(|event| field(event.slurm.as_ref()?))
    }

    /// The node with the highest peak.
    pub fn fullest(&self) -> &Node<'a> {
        self.nodes.iter().rev().max_by_key(|node| node.peak()).expect("an attempt has a node")
    }

    pub fn kill_count(&self) -> u64 {
        self.nodes.iter().map(Node::kill_count).sum()
    }

    pub fn is_running(&self) -> bool {
        self.nodes.iter().any(Node::is_running)
    }

    /// How many of the job's nodes no event came from.
    pub fn unheard_nodes(&self) -> usize {
        let count = self.detail(|slurm| slurm.node_count).unwrap_or(0);
        (count as usize).saturating_sub(self.nodes.len())
    }
}

/// From the first start to the last end, if a start was seen.
pub fn duration<'a>(events: impl Iterator<Item = &'a Event>) -> Option<SignedDuration> {
    let (starts, ends): (Vec<_>, Vec<_>) =
        events.map(|event| (event.event.start, event.timestamp)).unzip();
    Some(ends.into_iter().max()?.duration_since(starts.into_iter().flatten().min()?))
}

impl<'a> Node<'a> {
    fn new(name: &'a str, mut events: Vec<&'a Event>) -> Self {
        events.sort_by_key(|event| event.timestamp);
        let ended = events.iter().rfind(|event| event.action() == Action::JobEnd).copied();
        let is_stale = |event: &Event| ended.is_some_and(|end| event.timestamp <= end.timestamp);
        events.retain(|event| event.action() != Action::Snapshot || !is_stale(event));
        Self { name, events }
    }

    /// The ends of the job's lives, steps or tasks, and the snapshots of those that still run.
    pub fn summaries(&self, scope: Scope) -> impl Iterator<Item = &'a Event> {
        self.events.iter().copied().filter(move |event| Scope::of(event) == Some(scope))
    }

    /// The highest of a size over the job and its parts, which stand in for a job not seen to end.
    pub fn highest(&self, size: impl Fn(&Memory) -> Option<u64>) -> Option<u64> {
        let summaries = self.events.iter().filter(|event| Scope::of(event).is_some());
        summaries.filter_map(|event| size(event.memory.as_ref()?)).max()
    }

    pub fn peak(&self) -> Option<u64> {
        let at_kills = self.events.iter().map(|event| event.oom.as_ref()?.job.as_ref()?.peak_bytes);
        self.highest(|memory| memory.peak_bytes).max(at_kills.max().flatten())
    }

    /// The job's own limit.
    pub fn limit(&self) -> Option<u64> {
        let at_a_kill = |event: &&Event| event.oom.as_ref()?.job.as_ref()?.limit_bytes;
        self.summaries(Scope::Job)
            .filter_map(limit)
            .last()
            .or(self.events.iter().find_map(at_a_kill))
    }

    pub fn kill_count(&self) -> u64 {
        kill_count(&self.events)
    }

    pub fn is_running(&self) -> bool {
        self.events.iter().any(|event| event.action() == Action::Snapshot)
    }

    /// Whether the figures cover the job from its start to its end, or to now.
    pub fn is_complete(&self) -> bool {
        let mut lives = self.summaries(Scope::Job).peekable();
        lives.peek().is_some() && lives.all(|life| life.oomtrace.complete != Some(false))
    }

    /// The course of used memory over every life, counted back from the end of the last.
    pub fn history(&self) -> Vec<Point> {
        let Some(last) = self.summaries(Scope::Job).last() else { return Vec::new() };
        let mut points = Vec::new();
        for life in self.summaries(Scope::Job) {
            let offset = last.timestamp.duration_since(life.timestamp).as_millis() as u64;
            let history = life.memory.iter().flat_map(|memory| &memory.history);
            points.extend(
                history
                    .map(|point| Point { ago_ms: point.ago_ms.saturating_add(offset), ..*point }),
            );
            if offset > 0 && !points.is_empty() {
                points.push(Point { ago_ms: offset, used_bytes: 0 });
            }
        }
        points
    }
}
