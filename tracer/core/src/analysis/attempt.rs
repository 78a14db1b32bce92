//! One attempt of a job, node by node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::event::{Action, Event, JobIdentity, Memory, Point, Slurm};

/// One run of a job. A job that is requeued has several.
pub struct Attempt<'a> {
    pub identity: JobIdentity,
    /// The first that is known of it.
    pub start: Timestamp,
    /// By name, and never empty.
    pub nodes: Vec<NodeRecord<'a>>,
}

/// An attempt's part on one node.
pub struct NodeRecord<'a> {
    pub name: &'a str,
    /// In time order, and never empty.
    pub events: Vec<&'a Event>,
}

/// What an event that sums up its subject is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Task,
    Step,
    Job,
}

impl Tier {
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

/// How many processes were killed, also those whose own events are lost.
pub fn kill_count(events: &[&Event]) -> u64 {
    let counted = |scope| {
        let summaries = events.iter().filter(|event| Tier::of(event) == Some(scope));
        summaries.filter_map(|event| event.oom_kills).fold(0, u64::saturating_add)
    };
    let seen = events.iter().filter(|event| event.action() == Action::OomKill).count() as u64;
    [Tier::Job, Tier::Step, Tier::Task].map(counted).into_iter().fold(seen, u64::max)
}

impl<'a> Attempt<'a> {
    pub(super) fn new(identity: JobIdentity, start: Timestamp, events: Vec<&'a Event>) -> Self {
        let mut nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        events
            .into_iter()
            .for_each(|event| nodes.entry(event.node_name()).or_default().push(event));
        let nodes = nodes.into_iter().map(|(name, events)| NodeRecord::new(name, events)).collect();
        Self { identity, start, nodes }
    }

    /// Whether the job's cgroup is gone on every node that was heard from.
    pub fn has_ended(&self) -> bool {
        let is_end = |event: &&Event| event.action() == Action::JobEnd;
        self.nodes.iter().all(|node| node.events.last().is_some_and(is_end))
    }

    pub fn events(&self) -> impl Iterator<Item = &'a Event> {
        self.nodes.iter().flat_map(|node| node.events.iter().copied())
    }

    pub fn summaries(&self, scope: Tier) -> impl Iterator<Item = &'a Event> {
        self.nodes.iter().flat_map(move |node| node.summaries(scope))
    }

    /// An event that knows what the job's environment said, if any does.
    pub fn best_named(&self) -> &'a Event {
        let named = |event: &&Event| event.slurm.as_ref().is_some_and(|s| s.job_name.is_some());
        self.events().find(named).unwrap_or(self.nodes[0].events[0])
    }

    pub fn detail<'s, T>(&'s self, field: impl Fn(&'s Slurm) -> Option<T>) -> Option<T> {
        field(self.identity.slurm()?)
    }

    /// The node with the highest peak.
    pub fn fullest(&self) -> &NodeRecord<'a> {
        self.nodes.iter().rev().max_by_key(|node| node.peak()).expect("an attempt has a node")
    }

    pub fn kill_count(&self) -> u64 {
        self.nodes.iter().map(NodeRecord::kill_count).sum()
    }

    pub fn is_running(&self) -> bool {
        self.nodes.iter().any(NodeRecord::is_running)
    }

    pub fn is_complete(&self) -> bool {
        self.nodes.iter().all(NodeRecord::is_complete)
    }

    pub fn duration(&self) -> Option<SignedDuration> {
        duration(self.summaries(Tier::Job))
    }

    /// How many of the job's nodes no event came from.
    pub fn unheard_nodes(&self) -> usize {
        let count = self.detail(|slurm| slurm.node_count).unwrap_or(0);
        (count as usize).saturating_sub(self.nodes.len())
    }
}

/// From the first start to the last end, if both were seen.
pub fn duration<'a>(events: impl Iterator<Item = &'a Event>) -> Option<SignedDuration> {
    let end =
        |it: &Event| it.event.end.or((it.action() == Action::Snapshot).then_some(it.timestamp));
    let (starts, ends): (Vec<_>, Vec<_>) =
        events.map(|event| (event.event.start, end(event))).unzip();
    Some(
        ends.into_iter()
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()?
            .duration_since(starts.into_iter().flatten().min()?),
    )
}

impl<'a> NodeRecord<'a> {
    fn new(name: &'a str, mut events: Vec<&'a Event>) -> Self {
        events.sort_by_key(|event| event.timestamp);
        let ended = events.iter().rfind(|event| event.action() == Action::JobEnd).copied();
        let is_stale = |event: &Event| ended.is_some_and(|end| event.timestamp <= end.timestamp);
        events.retain(|event| event.action() != Action::Snapshot || !is_stale(event));
        Self { name, events }
    }

    /// The ends of the job's lives, steps or tasks, and the snapshots of those that still run.
    pub fn summaries(&self, scope: Tier) -> impl Iterator<Item = &'a Event> {
        self.events.iter().copied().filter(move |event| Tier::of(event) == Some(scope))
    }

    /// The highest of a size over the job and its parts, which stand in for a job not seen to end.
    pub fn highest(&self, size: impl Fn(&Memory) -> Option<u64>) -> Option<u64> {
        let summaries = self.events.iter().filter(|event| Tier::of(event).is_some());
        summaries.filter_map(|event| size(event.memory.as_ref()?)).max()
    }

    pub fn peak(&self) -> Option<u64> {
        let at_kills = self.events.iter().map(|event| event.oom.as_ref()?.job.as_ref()?.peak_bytes);
        self.highest(|memory| memory.peak_bytes).max(at_kills.max().flatten())
    }

    /// The job's own limit.
    pub fn limit(&self) -> Option<u64> {
        let at_a_kill = |event: &&Event| event.oom.as_ref()?.job.as_ref()?.limit_bytes;
        self.summaries(Tier::Job)
            .filter_map(Event::limit)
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
        let mut lives = self.summaries(Tier::Job).peekable();
        lives.peek().is_some() && lives.all(|life| life.oomtrace.complete != Some(false))
    }

    /// The course of used memory over every life, counted back from the end of the last.
    pub fn history(&self) -> Vec<Point> {
        let Some(last) = self.summaries(Tier::Job).last() else { return Vec::new() };
        let mut points = Vec::new();
        for life in self.summaries(Tier::Job) {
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
