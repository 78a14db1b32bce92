//! The jobs that run on this node now, from files that anyone may read.

mod tree;

use std::{collections::HashSet, fs, iter, path::Path};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oomtrace_core::event::{Action, Event, Memory};

use crate::host::{
    cgroup::{self, Hierarchy},
    procfs::{self, real_uid},
    slurm::{
        environment::Environment,
        path::{Place, Role},
        titles,
    },
};

/// A job, step or task, or an `oomtrace run` or one of its tasks.
#[derive(Clone, Debug)]
pub struct Subject {
    cgroup: String,
    place: Place,
    /// The smallest limit above it, which its siblings share.
    outer_limit: Option<u64>,
}

/// How many of a cgroup's files to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Those that a table shows.
    Table,
    All,
}

pub struct Usage {
    hierarchy: Hierarchy,
}

impl Usage {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self { hierarchy }
    }

    /// Every job, by id.
    pub fn jobs(&self) -> Vec<Subject> {
        let (mut jobs, mut unseen) = (Vec::new(), vec![self.hierarchy.root().to_owned()]);
        while let Some(cgroup) = unseen.pop() {
            if self.is_roots(&cgroup) {
                match self.job_at(&cgroup) {
                    Some(job) => jobs.push(job),
                    None => unseen.extend(self.hierarchy.children(&cgroup)),
                }
            }
        }
        jobs.sort_by(|a, b| (a.place.job_id, &a.cgroup).cmp(&(b.place.job_id, &b.cgroup)));
        jobs
    }

    /// The job, step and task that a process is in, in that order.
    pub fn around(&self, pid: u32) -> Result<Vec<Subject>> {
        let own = self.hierarchy.cgroup_of(pid).with_context(|| format!("no process {pid}"))?;
        let mut path: Vec<&str> = self.hierarchy.ancestors(&own).collect();
        path.reverse();
        let job =
            path.iter().take_while(|cgroup| self.is_roots(cgroup)).find_map(|c| self.job_at(c));
        let holder = |outer: &Subject| {
            self.parts(outer).into_iter().find(|part| path.contains(&part.cgroup.as_str()))
        };
        Ok(iter::successors(job, holder).collect())
    }

    /// A job's steps, or a step's tasks, in Slurm's order.
    pub fn parts(&self, whole: &Subject) -> Vec<Subject> {
        if whole.place.role == Role::Task {
            return Vec::new();
        }
        let (mut parts, outer_limit) = (Vec::new(), self.hierarchy.limit(&whole.cgroup));
        for cgroup in self.hierarchy.children(&whole.cgroup) {
            let place = whole.place.child(cgroup::name(&cgroup));
            let part = Subject { cgroup, place, outer_limit };
            match part.place.role {
                Role::Step | Role::Task => parts.push(part),
                Role::StepUser => parts.extend(self.parts(&part)),
                _ => {}
            }
        }
        parts.sort_by_cached_key(|Subject { place, .. }| {
            let number = place.step.as_ref().and_then(|step| step.parse::<u32>().ok());
            (number, place.step.clone(), place.task)
        });
        parts
    }

    /// Nothing if the subject has just ended. The event has yet to be stamped.
    pub fn snapshot(&self, subject: &Subject, detail: Detail) -> Option<Event> {
        // On v2 a step's limit is on its `user` part, which leaves out `slurmstepd`.
        let user = cgroup::child(&subject.cgroup, "user");
        let has_user = subject.place.role == Role::Step && self.hierarchy.dir(&user).exists();
        let cgroup = if has_user { &user } else { &subject.cgroup };
        let stat = self.hierarchy.stat(cgroup).ok()?;
        let own = self.hierarchy.ancestors(cgroup).take_while(|cgroup| subject.holds(cgroup));
        let limits = own.filter_map(|cgroup| self.hierarchy.own_limit(cgroup));
        let mut memory = Memory {
            used_bytes: Some(stat.used()),
            limit_bytes: limits.chain(subject.outer_limit).min(),
            kinds: stat.kinds(),
            ..Memory::default()
        };
        if detail == Detail::All {
            memory.peak_with_cache_bytes = self.hierarchy.peak_with_cache(cgroup);
            memory.kinds = self.hierarchy.kinds(cgroup, &stat);
        }
        Some(subject.snapshot(memory))
    }

    /// A snapshot of each process that is in the subject and in none of its `parts`.
    pub fn processes(&self, subject: &Subject, parts: &[Subject]) -> Vec<Event> {
        let parts: HashSet<&str> = parts.iter().map(|part| &*part.cgroup).collect();
        let own = self.hierarchy.subtree_without(&subject.cgroup, |below| parts.contains(below));
        let read = own.flat_map(|cgroup| self.hierarchy.pids(&cgroup)).filter_map(procfs::measure);
        read.map(|(process, memory)| Event { process: Some(process), ..subject.snapshot(memory) })
            .collect()
    }

    /// A job's `identity`, with the array or heterogeneous job that its environment claims. Only
    /// the owner and root can read that, and the read waits for a process that is stuck.
    pub fn claims(&self, job: &Subject) -> Event {
        let mut event = job.identity();
        // Only the batch script's environment is still as Slurm made it.
        let batch = cgroup::child(&job.cgroup, "step_batch");
        let mut pids = self.hierarchy.all_pids(&batch).chain(self.hierarchy.all_pids(&job.cgroup));
        let block = pids.find_map(|pid| {
            let block = fs::read(format!("/proc/{pid}/environ")).ok()?;
            Environment::parse(&block).slurm_rank().is_some().then_some(block)
        });
        if let Some((block, slurm)) = block.zip(event.slurm.as_mut()) {
            Environment::parse(&block).describe(slurm);
        }
        event
    }

    /// Any user with a subtree delegated to them can make a folder named like a job.
    fn is_roots(&self, cgroup: &str) -> bool {
        self.hierarchy.owner(cgroup) == Some(0)
    }

    fn job_at(&self, cgroup: &str) -> Option<Subject> {
        let mut place = Place::of_job(cgroup)?;
        if place.sluid.is_some() {
            place.job_id = titles::job_id(&self.hierarchy, cgroup);
        }
        place.uid = place.uid.or_else(|| self.owner(cgroup));
        Some(Subject {
            cgroup: cgroup.to_owned(),
            place,
            outer_limit: self.hierarchy.limit(cgroup),
        })
    }

    /// On v2 no folder names the owner, who is the user of a task's first process. Where there is
    /// no task yet, root's processes are Slurm's own, which are few.
    fn owner(&self, job: &str) -> Option<u32> {
        let is_task = |path: &String| Place::parse(path).is_some_and(|it| it.role == Role::Task);
        let mut tasks = self.hierarchy.subtree(job).filter(is_task);
        let in_task = tasks.find_map(|task| real_uid(*self.hierarchy.pids(&task).first()?));
        let others =
            || self.hierarchy.all_pids(job).take(32).filter_map(real_uid).find(|&uid| uid != 0);
        in_task.or_else(others)
    }
}

impl Subject {
    /// A snapshot that says only whose the subject is.
    pub fn identity(&self) -> Event {
        let mut event = Event::new(Action::Snapshot, Timestamp::now());
        self.place.label(&mut event);
        event
    }

    fn has_steps(&self) -> bool {
        self.place.role == Role::Job
    }

    fn snapshot(&self, memory: Memory) -> Event {
        Event { memory: Some(memory), ..self.identity() }
    }

    fn holds(&self, cgroup: &str) -> bool {
        Path::new(cgroup).starts_with(&self.cgroup)
    }
}
