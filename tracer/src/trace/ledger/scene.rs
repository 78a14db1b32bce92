//! The rows that the probes send at an OOM, arranged by job, step and task.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use oomtrace_core::event::{
    CommandTotal, Holder, MIB, Mount, Oom, ProcessRow, StepRow, TaskRow, Text,
};
use tracer_common::{
    Key, Name,
    record::{Reading, Resident, Stray, Tmpfs, Who},
};

use super::{
    outlook::{self, size},
    rows::Rows,
    summary::{limit, peak},
    tree::Tree,
};
use crate::{
    host::{
        cgroup::Stat,
        slurm::path::{Place, Role},
    },
    trace::probe::record::{name, path},
};

#[derive(Debug, Default)]
pub struct Scene {
    /// The OOM that it belongs to, known from its first victim on.
    pub id: Option<u64>,
    /// When the OOM before it had its last victim.
    pub last_kill: Option<u64>,
    pub readings: HashMap<Key, Reading>,
    pub strays: Vec<Stray>,
    pub processes: Vec<Resident>,
    pub mounts: Vec<Tmpfs>,
    /// Of what was full, read a moment after the first kill.
    pub stat: Option<Stat>,
    /// The job of its first victim. The probes list the processes of no other job.
    pub job: Option<Key>,
    /// What the victims of one job and step have in common.
    pub shared: HashMap<(Option<Key>, Option<Text>), Shared>,
    /// The name of the largest process of each task, step or job.
    largest: HashMap<Key, Name>,
    /// By pid, what is counted for another process.
    shared_pages: HashMap<u32, u64>,
    /// Used in each cgroup and below it.
    used: HashMap<Key, u64>,
}

#[derive(Debug)]
pub struct Shared {
    /// Without its tasks and processes.
    pub oom: Oom,
    pub tasks: Rows<TaskRow>,
    pub processes: Rows<ProcessRow>,
}

impl Scene {
    /// Call this once all rows are in.
    pub fn add_up(&mut self, tree: &Tree) {
        let tracked = self.readings.values().map(|reading| (reading.key, reading.own));
        for (key, own) in tracked.chain(self.strays.iter().map(|stray| (stray.above, stray.own))) {
            tree.upward(key).for_each(|(key, _)| *self.used.entry(key).or_default() += own);
        }
        self.processes.sort_by_key(|process| Reverse(size(process)));
        let mut by_subject = HashMap::<_, Vec<_>>::new();
        for process in &self.processes {
            by_subject.entry(tree.subject(process.who.key)).or_default().push(process);
        }
        for (subject, processes) in by_subject {
            let Some(subject) = subject else { continue };
            self.largest.insert(subject, processes[0].who.name);
            self.shared_pages.extend(outlook::shared(&processes, self.used(subject)));
        }
    }

    fn used(&self, key: Key) -> u64 {
        self.used.get(&key).copied().unwrap_or(0)
    }

    pub fn step_row(&self, tree: &Tree, key: Key) -> Option<StepRow> {
        let reading = self.readings.get(&tree.measured(key))?;
        let used_bytes = self.used(reading.key);
        Some(StepRow {
            step: tree.cgroups.get(&key)?.place.step.clone(),
            used_bytes,
            peak_bytes: Some(peak(reading, used_bytes)),
            peak_with_cache_bytes: Some(reading.counters.watermark),
            limit_bytes: limit(reading.limit),
        })
    }

    pub fn steps(&self, tree: &Tree, job: Key, victim: &Place) -> Vec<StepRow> {
        let steps =
            tree.downward(job).into_iter().filter(|(_, cgroup)| cgroup.place.role == Role::Step);
        let mut rows: Vec<_> = steps.filter_map(|(key, _)| self.step_row(tree, key)).collect();
        rows.sort_by_key(|row| (row.step != victim.step, Reverse(row.used_bytes)));
        rows
    }

    /// Each task, and each step whose processes are in no task.
    pub fn tasks(&self, tree: &Tree, job: Option<Key>) -> Rows<TaskRow> {
        let keys = job.into_iter().flat_map(|job| tree.downward(job));
        let rows = keys.filter_map(|(key, _)| Some((key, self.task_row(tree, key, false)?)));
        let mut rows: Vec<_> = rows.map(|(key, row)| (key, row.used_bytes, row)).collect();
        rows.sort_by_key(|(.., row)| row.task);
        Rows::new(rows)
    }

    pub fn task_row(&self, tree: &Tree, key: Key, is_victims: bool) -> Option<TaskRow> {
        let (cgroup, mut row) = (tree.cgroups.get(&key)?, self.step_row(tree, key)?);
        match cgroup.place.role {
            Role::Task if cgroup.ran || is_victims => {}
            Role::Step if !cgroup.had_tasks && (is_victims || row.used_bytes >= 4 << 20) => {}
            Role::Step if is_victims => {
                let tasks =
                    tree.downward(key).into_iter().filter(|(_, it)| it.place.role == Role::Task);
                let in_tasks = tasks.map(|(task, _)| self.used(task)).sum();
                (row.used_bytes, row.peak_bytes) = (self.used(key).saturating_sub(in_tasks), None);
            }
            _ => return None,
        }
        Some(TaskRow {
            step: row.step,
            task: cgroup.place.task,
            rank: cgroup.rank,
            used_bytes: row.used_bytes,
            peak_bytes: row.peak_bytes,
            largest: self.largest.get(&key).map(name),
        })
    }

    pub fn process_row(&self, tree: &Tree, who: &Who, used_bytes: u64) -> ProcessRow {
        let place = tree.cgroups.get(&who.key).map(|cgroup| &cgroup.place);
        ProcessRow {
            pid: who.pid,
            name: name(&who.name),
            step: place.and_then(|place| place.step.clone()),
            task: place.and_then(|place| place.task),
            user: Some(who.uid.into()),
            rank: tree.rank(who),
            used_bytes,
            shared_bytes: self
                .shared_pages
                .get(&who.pid)
                .map(|&it| it.min(used_bytes))
                .filter(|&it| it >= MIB),
        }
    }

    pub fn commands(&self, processes: &[&Resident]) -> Vec<CommandTotal> {
        let mut totals = BTreeMap::new();
        for &process @ Resident { who, .. } in processes {
            let new = || CommandTotal {
                name: name(&who.name),
                user: Some(who.uid.into()),
                ..CommandTotal::default()
            };
            let total = totals.entry((name(&who.name), who.uid)).or_insert_with(new);
            total.count += 1;
            total.used_bytes += size(process) - self.shared_pages.get(&who.pid).unwrap_or(&0);
        }
        let mut totals: Vec<_> = totals.into_values().collect();
        totals.sort_by_key(|total| Reverse(total.used_bytes));
        totals
    }

    /// The jobs, and the cgroups outside any job.
    pub fn holders(&self, tree: &Tree) -> Vec<Holder> {
        let jobs = tree.jobs.iter().filter(|(key, _)| self.readings.contains_key(key)).map(
            |(&key, job)| Holder {
                cgroup: tree.cgroups[&key].path.clone(),
                job_id: job.identity.id(),
                user: job.identity.owner.map(Into::into),
                used_bytes: self.used(key),
                ended: None,
            },
        );
        let mut others = BTreeMap::<_, Holder>::new();
        for stray in self.strays.iter().filter(|stray| !tree.cgroups.contains_key(&stray.above)) {
            let mut cgroup = path(&stray.path).unwrap_or_else(|| "…".into());
            // Linux 7.2 hands what a removed cgroup held to its parent, and this one has no process.
            let ended =
                (stray.is_removed != 0 || cgroup.ends_with("slurmstepd.scope")).then_some(true);
            let job =
                Place::parse(&cgroup).filter(|place| place.job_depth as u64 == stray.job_depth);
            if let Some(job) = &job {
                cgroup =
                    cgroup.split('/').take(job.job_depth + 1).collect::<Vec<_>>().join("/").into();
            }
            let (job_id, uid) = job.map_or((None, None), |job| (job.job_id, job.uid));
            let holder = Holder {
                cgroup: cgroup.clone(),
                job_id,
                user: uid.map(Into::into),
                used_bytes: 0,
                ended,
            };
            others.entry((cgroup, ended)).or_insert(holder).used_bytes += stray.own;
        }
        let mut holders: Vec<_> = jobs.chain(others.into_values()).collect();
        holders.sort_by_key(|holder| Reverse(holder.used_bytes));
        holders
    }

    /// The mounts whose files could hold a good part of so many bytes, the closest in size first.
    pub fn mounts_holding(&self, bytes: u64) -> Vec<Mount> {
        let large = self.mounts.iter().filter(|mount| mount.in_files >= bytes / 4);
        let mut mounts: Vec<_> = large
            .filter_map(|mount| Some(Mount { path: path(&mount.path)?, used_bytes: mount.used }))
            .collect();
        mounts.sort_by_key(|mount| (mount.used_bytes.abs_diff(bytes), mount.path.len()));
        mounts
    }
}
