//! The cgroups of running jobs, and whose they are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter,
};

use oomtrace_core::event::{Exit, Process, Request, SlowdownCause, Slurm, Text};
use tracer_common::{
    CommandTotals, Key, Name,
    record::{Reading, Who},
};

use super::{pressure::Pressure, timeline::Timeline};
use crate::host::slurm::{
    environment::Environment,
    path::{Place, Role},
};

#[derive(Debug, Default)]
pub struct Job {
    pub slurm: Slurm,
    pub uid: Option<u32>,
    /// By pid: when the process was seen, and the MPI rank that it claims.
    pub ranks: HashMap<u32, (u64, u32)>,
    /// When next to look whether it still has a process.
    pub check_at: u64,
    pub slowdowns: Vec<SlowdownCause>,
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
    pub first_pid: Option<u32>,
    pub first_exit: Option<(Process, Option<Exit>)>,
    pub rank: Option<u32>,
    pub request: Option<Request>,
    /// The commands of the cgroups that it had below it.
    pub commands: Commands,
    pub kills: u64,
}

pub type Commands = BTreeMap<Name, CommandTotals>;

pub fn add_command(commands: &mut Commands, name: Name, more: CommandTotals) {
    let totals = commands.entry(name).or_default();
    totals.count += more.count;
    totals.peak = totals.peak.max(more.peak);
    totals.cpu_ns += more.cpu_ns;
    totals.wall_ns += more.wall_ns;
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

    /// Notes that a program of this user runs in a cgroup.
    pub fn saw_program(&mut self, key: Key, uid: u32) {
        let is_task = self.cgroups.get(&key).is_some_and(|cgroup| cgroup.place.task.is_some());
        for above in self.upward(key).map(|(key, _)| key).collect::<Vec<_>>() {
            self.cgroups.entry(above).and_modify(|cgroup| {
                cgroup.ran = true;
                cgroup.had_tasks |= is_task && cgroup.place.task.is_none();
            });
        }
        // Root runs Slurm's own programs in every job, and those of its plugins even in a task.
        if let Some(job) = self.job_mut(key).filter(|job| job.uid.is_none_or(|owner| owner == 0)) {
            job.uid = (uid != 0 || is_task).then_some(uid).or(job.uid);
        }
    }

    /// Takes what a process's environment says of it, its task and its job.
    pub fn learn(&mut self, time: u64, key: Key, pid: u32, environment: &Environment) {
        let Some(cgroup) = self.cgroups.get_mut(&key) else { return };
        if cgroup.place.role == Role::Task && cgroup.first_pid == Some(pid) {
            cgroup.rank = environment.slurm_rank().filter(|&rank| Some(rank) != cgroup.place.task);
        }
        cgroup.request = cgroup.request.or(environment.request());
        let Some(job) = self.job_mut(key) else { return };
        environment.describe(&mut job.slurm);
        job.ranks.extend(environment.mpi_rank().map(|rank| (pid, (time, rank))));
    }

    pub fn rank(&self, who: &Who) -> Option<u32> {
        let &(seen, rank) = self.jobs.get(&self.cgroups.get(&who.key)?.job)?.ranks.get(&who.pid)?;
        (seen >= who.start).then_some(rank)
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
        matches!(self.place.role, Role::Job | Role::Step | Role::Task)
    }
}
