//! Turns a report into events, claiming no more than it says.

use std::{cmp::Reverse, collections::BTreeMap};

use oomtrace_core::{
    analysis::diagnosis,
    event::{
        Cause, CommandTotal, Event, KIB, Kinds, Level, Memory, Oom, Process, ProcessRow, StepRow,
        TaskRow, Text, Trigger,
    },
};

use super::{
    counters::MAX_BYTES,
    entry::{Bound, Victim},
    report::{Kill, Report},
};
use crate::host::slurm::path::{Place, Role};

impl Report {
    /// All of the event but its envelope.
    pub fn describe(&self, kill: &Kill, mut event: Event) -> Event {
        let victim = &kill.victim;
        let is_first = self.victims().first().is_some_and(|first| first.position == kill.position);
        let named = self.scene.as_ref().and_then(|scene| scene.victim_cgroup.as_ref());
        // Of a group's other victims the log says only that they were somewhere within it.
        let cgroup = named.filter(|_| is_first);
        let place =
            cgroup.or(self.group.as_ref()).or(self.full_cgroup()).and_then(|path| place(path));
        let row = self.row(victim.thread);
        let announced = self.scene.as_ref().and_then(|scene| scene.victim.as_ref()?.uid);
        let uid = victim.uid.or(row.map(|row| row.uid)).or(announced.filter(|_| is_first));
        let process = Process {
            pid: self.pid(victim.thread),
            name: victim.name.clone(),
            cgroup: cgroup.cloned(),
            ..Process::default()
        };
        let memory = self.used_bytes(victim).map(|used| Memory {
            used_bytes: Some(used),
            kinds: victim.kinds,
            ..Memory::default()
        });
        place.iter().for_each(|place| place.label(&mut event));
        Event {
            user: event.user.or(uid.map(Into::into)),
            process: Some(process),
            memory,
            oom: Some(self.oom(victim, place.as_ref())),
            ..event
        }
    }

    pub fn node_bytes(&self) -> Option<u64> {
        Some(self.bytes(self.ram_pages?))
    }

    fn oom(&self, victim: &Victim, place: Option<&Place>) -> Oom {
        let first = &self.victims()[0];
        let mut oom = Oom {
            id: format!("{}-{}", first.victim.thread, first.position).into(),
            level: self.level(),
            trigger: self.trigger.clone().map(|trigger| Trigger {
                pid: trigger.pid.map(|thread| self.pid(thread)),
                ..trigger
            }),
            ..Oom::default()
        };
        match (oom.level, &self.scene) {
            (Some(Level::Numa), Some(scene)) => oom.numa_nodes = scene.numa_nodes.clone(),
            (Some(Level::Node), _) => {
                oom.limit_bytes = self.node_bytes();
                let kinds = self.node_totals.as_ref().map(|totals| totals.of_node(self.bytes(1)));
                oom.kinds = kinds.unwrap_or_default();
            }
            _ => {
                oom.cgroup = self.full_cgroup().cloned();
                (oom.limit_bytes, oom.usage_bytes) = (self.limit_bytes, self.usage_bytes);
                let kinds = self.cgroup_totals.as_ref().map(|totals| totals.of_cgroup());
                oom.kinds = Kinds { swap_bytes: self.swap_bytes, ..kinds.unwrap_or_default() };
            }
        }

        let is_jobs_own =
            matches!(oom.level, Some(Level::Step | Level::Job)) || self.full_place().is_some();
        if place.is_some() && !is_jobs_own {
            // The table is then of other people's processes too, and does not say which are whose.
            let is_known =
                oom.cgroup.is_some() || matches!(oom.level, Some(Level::Numa | Level::Node));
            return Oom { cause: is_known.then_some(Cause::OutsideJob), ..oom };
        }
        if let Some(place) = place {
            self.add_tasks(&mut oom, place);
        }
        self.add_processes(&mut oom, victim, place);
        // Without the counters, a table that leaves most of the memory unexplained shows no cause.
        let listed: u64 = oom.processes.iter().map(|row| row.used_bytes).sum();
        if oom.kinds.anon_bytes.is_some() || oom.usage_bytes.is_some_and(|usage| listed > usage / 2)
        {
            oom.cause = diagnosis::cause(&oom, place.and_then(|place| place.step.as_deref()));
        }
        oom
    }

    fn level(&self) -> Option<Level> {
        let told = || self.victims().iter().chain(&self.chosen).find_map(|kill| kill.victim.bound);
        let shown = self.usage_bytes.map(|_| Bound::Cgroup);
        let bound = self.scene.as_ref().and_then(|scene| scene.bound).or_else(told).or(shown)?;
        Some(match (bound, self.full_place().map(|place| place.role)) {
            (Bound::Cgroup, Some(Role::Job)) => Level::Job,
            (Bound::Cgroup, Some(Role::Step | Role::StepUser)) => Level::Step,
            (Bound::Cgroup, _) => Level::Cgroup,
            (Bound::Numa, _) => Level::Numa,
            (Bound::Node, _) => Level::Node,
        })
    }

    fn add_processes(&self, oom: &mut Oom, victim: &Victim, place: Option<&Place>) {
        let Some(used_bytes) = self.used_bytes(victim).filter(|_| !self.rows.is_empty()) else {
            return;
        };
        let others = self.rows.iter().filter(|row| row.thread != victim.thread);
        let row = |pid, name: &Text, uid: Option<u32>, used_bytes| ProcessRow {
            pid,
            user: uid.map(Into::into),
            name: name.clone(),
            used_bytes,
            ..ProcessRow::default()
        };
        oom.processes = others
            .map(|other| row(other.pid, &other.name, Some(other.uid), self.bytes(other.used_pages)))
            .collect();
        oom.processes.sort_by_key(|row| Reverse(row.used_bytes));
        let (step, task) = place.map_or((None, None), |place| (place.step.clone(), place.task));
        let uid = victim.uid.or(self.row(victim.thread).map(|row| row.uid));
        let own = row(self.pid(victim.thread), &victim.name, uid, used_bytes);
        oom.processes.insert(0, ProcessRow { step, task, ..own });

        let mut commands = BTreeMap::<&Text, CommandTotal>::new();
        for row in &oom.processes {
            let new = || CommandTotal { name: row.name.clone(), ..CommandTotal::default() };
            let total = commands.entry(&row.name).or_insert_with(new);
            total.count += 1;
            // Forked workers each show the pages that they share.
            total.used_bytes =
                (total.used_bytes + row.used_bytes).min(oom.usage_bytes.unwrap_or(u64::MAX));
        }
        oom.commands = commands.into_values().collect();
        oom.commands.sort_by_key(|total| Reverse(total.used_bytes));
    }

    fn add_tasks(&self, oom: &mut Oom, victim: &Place) {
        let (mut steps, mut tasks) = (BTreeMap::new(), BTreeMap::new());
        for (path, kinds) in &self.cgroups {
            let Some(Place { step: Some(step), task, .. }) = place(path) else { continue };
            let used = used_bytes(kinds).unwrap_or(0);
            *steps.entry(step.clone()).or_default() += used;
            if task.is_some() {
                *tasks.entry((step, task)).or_default() += used;
            }
        }
        let step_row =
            |(step, used_bytes)| StepRow { step: Some(step), used_bytes, ..StepRow::default() };
        oom.steps = steps.into_iter().map(step_row).collect();
        oom.steps.sort_by_key(|row| (row.step != victim.step, Reverse(row.used_bytes)));
        let task_row = |((step, task), used_bytes)| TaskRow {
            step: Some(step),
            task,
            used_bytes,
            ..TaskRow::default()
        };
        oom.tasks = tasks.into_iter().map(task_row).collect();
        oom.tasks.sort_by_key(|row| {
            ((&row.step, row.task) != (&victim.step, victim.task), Reverse(row.used_bytes))
        });
    }

    fn full_cgroup(&self) -> Option<&Text> {
        self.scene.as_ref().and_then(|scene| scene.full_cgroup.as_ref()).or(self.counted.as_ref())
    }

    fn full_place(&self) -> Option<Place> {
        place(self.full_cgroup()?)
    }

    fn used_bytes(&self, victim: &Victim) -> Option<u64> {
        used_bytes(&victim.kinds).or_else(|| Some(self.bytes(self.row(victim.thread)?.used_pages)))
    }

    /// The log names threads. Only the table says whose they are.
    pub fn pid(&self, thread: u32) -> u32 {
        self.row(thread).map_or(thread, |row| row.pid)
    }

    fn bytes(&self, pages: u64) -> u64 {
        pages.saturating_mul(self.page_bytes.unwrap_or(4 * KIB)).min(MAX_BYTES)
    }
}

fn used_bytes(kinds: &Kinds) -> Option<u64> {
    Some(kinds.anon_bytes?.saturating_add(kinds.shmem_bytes.unwrap_or(0)).min(MAX_BYTES))
}

/// A log cannot show who made a cgroup, but below systemd's `user@UID.service` it was not Slurm.
fn place(path: &str) -> Option<Place> {
    Place::parse(path).filter(|_| !path.contains("/user@"))
}
