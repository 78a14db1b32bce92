//! Orders, groups and counts kills.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    ptr,
};

use jiff::SignedDuration;

use super::{full::Full, job::jobs};
use crate::event::{Action, Cause, Event, Slurm, Text};

/// A kill is news again after this long without one like it.
const REPEATS_WITHIN: SignedDuration = SignedDuration::from_secs(60);
const MOST_REMEMBERED: usize = 256;

/// The `oom_kill` events, in time order.
pub fn among<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<&'a Event> {
    let mut kills: Vec<_> =
        events.into_iter().filter(|event| event.action() == Action::OomKill).collect();
    kills.sort_by_key(|kill| kill.timestamp);
    kills
}

/// The kill to explain in full, and the others. It is the first kill of the job that had the
/// earliest, and of its latest attempt, since that is what the owner must change.
pub(crate) fn foremost<'a>(kills: &[&'a Event]) -> Option<(&'a Event, Vec<&'a Event>)> {
    let job = kills.first()?.job_id();
    let of_job = kills.iter().enumerate().filter(|(_, kill)| kill.job_id() == job);
    let (at, first) = of_job.rev().max_by_key(|(_, kill)| kill.restarts())?;
    Some((first, [&kills[..at], &kills[at + 1..]].concat()))
}

/// Whether one explanation serves for both kills.
pub(crate) fn same_reason(a: &Event, b: &Event) -> bool {
    (Full::of(a), a.cause()) == (Full::of(b), b.cause())
}

/// Whether both are victims of one OOM.
pub(crate) fn same_oom(a: &Event, b: &Event) -> bool {
    a.oom.as_ref().zip(b.oom.as_ref()).is_some_and(|(a, b)| !a.id.is_empty() && a.id == b.id)
}

/// The kills of each job, and outside jobs those of each full cgroup, in the order of their last.
pub(crate) fn by_job(events: &[Event]) -> Vec<Vec<&Event>> {
    let kills = among(events);
    let mut cgroups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &kill in kills.iter().filter(|kill| !kill.in_a_job()) {
        let cgroup = kill.oom.as_ref().and_then(|oom| oom.cgroup.as_ref());
        cgroups.entry((&kill.host.name, cgroup)).or_default().push(kill);
    }
    let jobs = jobs(kills.iter().copied());
    let mut groups: Vec<_> =
        jobs.iter().map(|job| job.events().collect()).chain(cgroups.into_values()).collect();
    // The kills of a kernel log with no dates have one time, and only their place tells their order.
    let places: HashMap<_, _> = kills.iter().map(|&kill| ptr::from_ref(kill)).zip(0..).collect();
    let place = |kill: &&Event| places[&ptr::from_ref(*kill)];
    groups.iter_mut().for_each(|kills| kills.sort_by_key(place));
    groups.sort_by_key(|kills| kills.last().map(place));
    groups
}

/// Counts a cluster's kills by user, command and cause, without keeping them.
#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<TallyKey, TallyRow>,
    pub(crate) nodes: BTreeSet<String>,
}

/// The user, the command and the cause.
type TallyKey = (Option<u32>, Text, Option<Cause>);

#[derive(Default)]
pub(crate) struct TallyRow {
    pub kills: u64,
    /// The id, cluster and name of each.
    pub jobs: BTreeSet<(u32, Option<Text>, Option<Text>)>,
    /// Only its time and its job.
    pub latest: Event,
}

impl Tally {
    pub fn add(&mut self, kill: Event) {
        self.nodes.insert(kill.node_name().into());
        let row = self.rows.entry((kill.uid(), kill.process_name(), kill.cause())).or_default();
        row.kills += 1;
        let job =
            |slurm: &Slurm| Some((slurm.job_id?, slurm.cluster.clone(), slurm.job_name.clone()));
        row.jobs.extend(kill.slurm.as_ref().and_then(job));
        if kill.timestamp >= row.latest.timestamp {
            let Event { timestamp, slurm, oomtrace, .. } = kill;
            row.latest = Event { timestamp, slurm, oomtrace, ..Event::default() };
        }
    }

    pub fn total(&self) -> u64 {
        self.rows.values().map(|row| row.kills).sum()
    }

    /// Those that struck the most jobs come first.
    pub(crate) fn rows(&self) -> Vec<(&TallyKey, &TallyRow)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(_, row)| Reverse((row.jobs.len(), row.kills)));
        rows
    }
}

/// The latest kill of each kind in a live stream, oldest first.
#[derive(Default)]
pub(crate) struct Recent(Vec<Event>);

impl Recent {
    /// Notes the kill, and says whether one like it came shortly before.
    pub fn is_repeat(&mut self, kill: &Event) -> bool {
        let cgroup = |kill: &Event| kill.oom.as_ref().and_then(|oom| oom.cgroup.clone());
        let is_like = |earlier: &Event| {
            (earlier.job_id(), cgroup(earlier)) == (kill.job_id(), cgroup(kill))
                && (same_oom(earlier, kill)
                    || (earlier.step() == kill.step() && same_reason(earlier, kill)))
        };
        self.0.retain(|earlier| kill.timestamp.duration_since(earlier.timestamp) < REPEATS_WITHIN);
        let like = self.0.iter().position(is_like);
        if let Some(at) = like.or((self.0.len() == MOST_REMEMBERED).then_some(0)) {
            self.0.remove(at);
        }
        self.0.push(kill.clone());
        like.is_some()
    }
}
