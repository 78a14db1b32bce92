//! The cgroups of running jobs, and whose they are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter, mem,
};

use oomtrace_core::event::{Exit, Growth, JobIdentity, Process, SlowdownCause, Text};
use tracer_common::{
    Key, Losses,
    record::{Overflow, Reading, Who},
};

use super::{
    commands::Commands, details::Details, growth::Floor, pressure::Pressure, timeline::Timeline,
};
use crate::host::slurm::{
    environment::Environment,
    path::{Place, Role},
};

/// How long Slurm may take from removing one of a job's cgroups to removing the next.
pub const WINDING_UP_NS: u64 = 3_000_000_000;

#[derive(Debug)]
pub struct Job {
    pub identity: JobIdentity,
    /// Nothing that runs in it from now on changes its owner.
    pub is_owner_certain: bool,
    /// What the probes last said that it had beyond its share.
    pub overflow: Overflow,
    /// The losses that an `events_lost` has told of, and when those were known.
    pub stated: (Losses, u64),
    /// The last time at which something of it went unseen.
    pub unseen_at: u64,
    pub details: Details,
    pub floor: Floor,
    /// As of the last tick.
    pub growth: Option<Growth>,
    /// A `growth` event has warned of it.
    pub is_warned: bool,
    /// When it last lost a process, and the CPU time of each of the others by then.
    pub survivors: Option<(u64, HashMap<u32, u64>)>,
    /// When next to look whether it still has a process.
    pub check_at: u64,
    pub slowdowns: Vec<SlowdownCause>,
}

impl Job {
    pub fn new(identity: JobIdentity, time: u64) -> Self {
        Self {
            is_owner_certain: identity.owner.is_some(),
            identity,
            overflow: Overflow::default(),
            stated: (Losses::default(), time),
            unseen_at: 0,
            details: Details::default(),
            floor: Floor::default(),
            growth: None,
            is_warned: false,
            survivors: None,
            check_at: time.saturating_add(WINDING_UP_NS),
            slowdowns: Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Cgroup {
    pub parent: Key,
    pub job: Key,
    pub children: BTreeSet<Key>,
    pub path: Text,
    pub place: Place,
    /// When it was made, if that was seen.
    pub made: Option<u64>,
    /// The latest, if any.
    pub reading: Option<Reading>,
    /// For a step, the last reading of the `user` cgroup that it had.
    pub user_reading: Option<Reading>,
    /// The highest peak of the cgroups that it had below it.
    pub peak_below: u64,
    pub timeline: Timeline,
    pub pressure: Pressure,
    /// When its `memory.stat` was last read.
    pub stat_at: u64,
    /// Whether a program ran in it. Some Slurm versions make task folders that stay empty.
    pub ran: bool,
    pub had_tasks: bool,
    /// For a step or a run, the fewest execs that led to a program of root's in it.
    pub root_exec_id: Option<u64>,
    pub first_pid: Option<u32>,
    pub first_exit: Option<(Process, Option<Exit>)>,
    pub rank: Option<u32>,
    /// The mapped files that are charged to it, to it and those below it, and the highest of that.
    pub mapped: u64,
    pub mapped_total: u64,
    pub mapped_peak: u64,
    /// The commands of the cgroups that it had below it.
    pub commands: Commands,
    pub kills: u64,
}

/// Every cgroup's parent and job are in here too.
#[derive(Debug, Default)]
pub struct Tree {
    pub cgroups: HashMap<Key, Cgroup>,
    pub jobs: BTreeMap<Key, Job>,
}

impl Tree {
    /// A cgroup and those above it, up to its job.
    pub fn upward(&self, key: Key) -> impl Iterator<Item = (Key, &Cgroup)> {
        let get = |key| Some((key, self.cgroups.get(&key)?));
        iter::successors(get(key), move |(_, cgroup)| get(cgroup.parent))
    }

    /// A cgroup and those below it, parents first.
    pub fn downward(&self, key: Key) -> Vec<(Key, &Cgroup)> {
        let mut found: Vec<_> = self.upward(key).take(1).collect();
        let mut next = 0;
        while let Some(&(_, cgroup)) = found.get(next) {
            found.extend(cgroup.children.iter().map(|&child| (child, &self.cgroups[&child])));
            next += 1;
        }
        found
    }

    /// The task, step or job that a cgroup counts toward.
    pub fn subject(&self, key: Key) -> Option<Key> {
        self.upward(key).find(|(_, cgroup)| cgroup.is_subject()).map(|(key, _)| key)
    }

    /// Notes that a program runs in a cgroup.
    pub fn saw_program(&mut self, key: Key) {
        let is_task = self.cgroups.get(&key).is_some_and(|cgroup| cgroup.place.task.is_some());
        for above in self.upward(key).map(|(key, _)| key).collect::<Vec<_>>() {
            self.cgroups.entry(above).and_modify(|cgroup| {
                cgroup.ran = true;
                cgroup.had_tasks |= is_task && cgroup.place.task.is_none();
            });
        }
    }

    /// Takes what a process's environment says of it, its task and its job.
    pub fn learn(&mut self, time: u64, key: Key, pid: u32, environment: &Environment) {
        let Some(cgroup) = self.cgroups.get_mut(&key) else { return };
        if cgroup.place.role == Role::Task && cgroup.first_pid == Some(pid) {
            cgroup.rank = environment.slurm_rank().filter(|&rank| Some(rank) != cgroup.place.task);
        }

        let Some(job) = self.job_mut(key) else { return };
        job.identity.slurm_mut().into_iter().for_each(|slurm| environment.describe(slurm));
        let (rank, variables) = (environment.mpi_rank(), environment.tool_variables());
        if rank.is_some() || !variables.is_empty() || job.details.has(pid) {
            job.details
                .note(time, pid, |detail| (detail.rank, detail.variables) = (rank, variables));
        }
    }

    pub fn rank(&self, who: &Who) -> Option<u32> {
        self.job(who.key)?.details.of(who)?.rank
    }

    pub fn note_mapped(&mut self, key: Key, bytes: u64) {
        let Some(cgroup) = self.cgroups.get_mut(&key).filter(|it| it.mapped != bytes) else {
            return;
        };
        let before = mem::replace(&mut cgroup.mapped, bytes);
        for above in self.upward(key).map(|(key, _)| key).collect::<Vec<_>>() {
            self.cgroups.entry(above).and_modify(|cgroup| {
                cgroup.mapped_total = cgroup.mapped_total + bytes - before;
                cgroup.mapped_peak = cgroup.mapped_peak.max(cgroup.mapped_total);
            });
        }
    }

    pub fn job(&self, key: Key) -> Option<&Job> {
        self.jobs.get(&self.cgroups.get(&key)?.job)
    }

    pub fn job_mut(&mut self, key: Key) -> Option<&mut Job> {
        self.jobs.get_mut(&self.cgroups.get(&key)?.job)
    }

    /// The cgroup whose figures are a subject's. On cgroup v2 a step's limit is on its `user`.
    pub fn measured(&self, key: Key) -> Key {
        let mut children = self.cgroups.get(&key).into_iter().flat_map(|cgroup| &cgroup.children);
        *children.find(|child| self.cgroups[child].place.role == Role::StepUser).unwrap_or(&key)
    }
}

impl Cgroup {
    pub fn is_subject(&self) -> bool {
        matches!(self.place.role, Role::Job | Role::Run | Role::Step | Role::Task)
    }
}
