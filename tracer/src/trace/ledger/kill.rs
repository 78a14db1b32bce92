//! Makes an `oom_kill` of a victim and its scene.

use std::{
    collections::{HashSet, VecDeque},
    path::Path,
};

use oomtrace_core::{
    analysis::diagnosis,
    event::{
        Action, Cause, Event, Kinds, Level, MAX_ROWS, Memory, Oom, Parent, Process, Slurm, Text,
        Trigger,
    },
};
use tracer_common::{
    Key,
    record::{Kill, Resident, Who, full},
};

use super::{
    Ledger, Lookup,
    details::args,
    outlook::{outlook, size},
    rows::Rows,
    scene::{Scene, Shared},
    summary::limit,
};
use crate::{
    host::slurm::path::{Place, Role},
    trace::probe::record::{name, path},
};

/// How many victims are remembered. The kernel can pick a dying process again by another thread.
const REMEMBERED: usize = 4096;

/// The pid and start of recent victims.
#[derive(Default)]
pub struct Victims {
    known: HashSet<(u32, u64)>,
    in_order: VecDeque<(u32, u64)>,
}

impl Victims {
    fn is_new(&mut self, victim: &Who) -> bool {
        if !self.known.insert((victim.pid, victim.start)) {
            return false;
        }
        self.in_order.push_back((victim.pid, victim.start));
        if self.in_order.len() > REMEMBERED
            && let Some(oldest) = self.in_order.pop_front()
        {
            self.known.remove(&oldest);
        }
        true
    }
}

impl Ledger {
    pub(super) fn kill(&mut self, time: u64, kill: &Kill, lookup: &impl Lookup) {
        let job = self.tree.cgroups.get(&kill.victim.key).map(|cgroup| cgroup.job);
        if self.scene.id != Some(kill.oom.id) {
            // Rows are of an earlier OOM if it has an id. Sums over some would pass for the whole.
            if self.scene.id.is_some() || kill.oom.is_whole == 0 {
                self.scene = Scene::default();
            }
            (self.scene.id, self.scene.last_kill) = (Some(kill.oom.id), self.last_kill);
            self.scene.job = job;
            self.scene.add_up(&self.tree);
            if let Some(job) = self.tree.job_mut(kill.victim.key) {
                let cpu = |it: &Resident| Some((it.who.pid, lookup.cpu_ns(it.who.pid)?));
                job.survivors = Some((time, self.scene.processes.iter().filter_map(cpu).collect()));
            }
            self.scene.stat = path(&kill.full_path).and_then(|cgroup| lookup.stat(&cgroup));
        }
        let victim = &kill.victim;
        if !self.victims.is_new(victim) {
            return;
        }
        self.last_kill = Some(time);

        for key in self.tree.upward(victim.key).map(|(key, _)| key).collect::<Vec<_>>() {
            self.tree.cgroups.entry(key).and_modify(|cgroup| cgroup.kills += 1);
        }
        let event = self.kill_event(time, kill, job);
        self.events.push(event);
    }

    fn kill_event(&mut self, time: u64, kill: &Kill, job: Option<Key>) -> Event {
        let (victim, place) = (&kill.victim, self.victims_place(kill));
        let mut event = self.event(Action::OomKill, time, victim.key);
        if let Some(place) = &place {
            match &mut event.slurm {
                Some(slurm) => (slurm.step, slurm.task) = (place.step.clone(), place.task),
                None if job.is_none() => {
                    self.identity_of(place).label(&mut event, place.step.clone(), place.task)
                }
                None => {}
            }
        }
        event.user.get_or_insert(victim.uid.into());
        let detail = self.tree.job(victim.key).and_then(|job| job.details.of(victim));
        event.process = Some(Process {
            executable: path(&kill.image.executable),
            args: args(&kill.image, detail),
            env_vars: detail.map_or_else(Vec::new, |detail| detail.variables.clone()),
            parent: Some(Parent { pid: kill.parent.pid, name: name(&kill.parent.name) }),
            cgroup: path(&kill.victim_path),
            ..self.process(victim)
        });
        let used = kill.anon + kill.shmem;
        event.memory = Some(Memory {
            used_bytes: Some(used),
            peak_bytes: (kill.peak > 0).then_some(kill.peak.max(used)),
            limit_bytes: limit(kill.limit),
            kinds: Kinds {
                anon_bytes: Some(kill.anon),
                shmem_bytes: Some(kill.shmem),
                cache_bytes: Some(kill.file),
                kernel_bytes: Some(kill.page_tables),
                swap_bytes: Some(kill.swap),
                ..Kinds::default()
            },
            ..Memory::default()
        });
        let oom = self.oom(time, kill, job, place.as_ref());
        event.growth = job.and_then(|job| self.tree.jobs[&job].floor.growth(None));
        event.oom = Some(oom);
        let was_watched = job.map_or(place.is_none(), |job| self.is_complete(job));
        event.oomtrace.complete =
            Some(was_watched && kill.oom.is_whole != 0 && job == self.scene.job);
        event
    }

    /// Where the victim ran. Its path speaks for cgroups that the tree has missed.
    fn victims_place(&self, kill: &Kill) -> Option<Place> {
        let (known, path) = (self.tree.cgroups.get(&kill.victim.key), path(&kill.victim_path));
        let has_missed = known.is_none_or(|cgroup| {
            cgroup.place.task.is_none() && path.as_ref() != Some(&cgroup.path)
        });
        let from_path = path
            .and_then(|path| Place::parse(&path))
            .filter(|place| place.job_depth as u64 == kill.job_depth);
        from_path.filter(|_| has_missed).or(known.map(|cgroup| cgroup.place.clone()))
    }

    /// One OOM can have thousands of victims, so what they have in common is worked out once.
    fn oom(&mut self, time: u64, kill: &Kill, job: Option<Key>, place: Option<&Place>) -> Oom {
        let group = (job, place.and_then(|place| place.step.clone()));
        if !self.scene.shared.contains_key(&group) {
            let shared = self.shared(time, kill, job, place);
            self.scene.shared.insert(group.clone(), shared);
        }
        let (scene, tree, victim) = (&self.scene, &self.tree, &kill.victim);
        let Shared { oom, tasks, processes } = &scene.shared[&group];
        let mut oom = Oom {
            died_with_pid: (kill.died_with != 0).then_some(kill.died_with as u32),
            ..oom.clone()
        };
        let task = tree.subject(victim.key).unwrap_or(0);
        (oom.tasks, oom.tasks_omitted) = tasks.led_by(task, scene.task_row(tree, task, true));
        let row = scene.process_row(tree, victim, kill.anon + kill.shmem);
        (oom.processes, oom.processes_omitted) = processes.led_by(victim.pid.into(), Some(row));
        oom
    }

    fn shared(&self, time: u64, kill: &Kill, job: Option<Key>, place: Option<&Place>) -> Shared {
        let (scene, tree, victim) = (&self.scene, &self.tree, &kill.victim);
        // With `memory.oom.group` above the jobs, or for a job that is not tracked, the scene has
        // the processes of others.
        let is_own_limit = self.role_of_full(kill, place, path(&kill.full_path).as_ref()).is_some();
        let belongs = |Resident { who, .. }: &&Resident| match (job, place) {
            (Some(job), _) => tree.cgroups.get(&who.key).is_some_and(|cgroup| cgroup.job == job),
            (None, Some(_)) => is_own_limit || who.uid == victim.uid,
            (None, None) => true,
        };
        let residents: Vec<_> = scene.processes.iter().filter(belongs).collect();
        let others = residents.iter().filter(|process| process.who.pid != victim.pid);
        let others = others.map(|process| scene.process_row(tree, &process.who, size(process)));
        let mut oom = Oom {
            id: format!("{}-{}", self.machine.name, self.clock.wall(kill.oom.id).as_microsecond())
                .into(),
            trigger: Some(self.trigger(kill)),
            processes: [scene.process_row(tree, victim, kill.anon + kill.shmem)]
                .into_iter()
                .chain(others)
                .collect(),
            commands: scene.commands(&residents),
            ..Oom::default()
        };
        if let (Some(job), Some(place)) = (job, place) {
            oom.job = scene.step_row(tree, job);
            oom.steps = scene.steps(tree, job, place);
            let timeline = &tree.cgroups[&job].timeline;
            oom.history =
                oom.job.iter().flat_map(|row| timeline.leading_to(time, row.used_bytes)).collect();
        }
        let is_within =
            |it: &&Resident| tree.upward(it.who.key).any(|(key, _)| key == kill.oom.full_key);
        oom.outlook =
            outlook(kill.oom.id, &Vec::from_iter(residents.iter().copied().filter(is_within)));
        let mut oom = self.with_what_was_full(oom, kill, place);
        let processes = oom.processes.drain(..).map(|row| (row.pid.into(), row.own_bytes(), row));
        let processes = Rows::new(processes.collect());
        oom.keep(MAX_ROWS);
        Shared { oom, tasks: scene.tasks(tree, job), processes }
    }

    fn with_what_was_full(&self, mut oom: Oom, kill: &Kill, place: Option<&Place>) -> Oom {
        let (scene, tree, seen) = (&self.scene, &self.tree, &kill.oom);
        let mut is_own = false;
        match seen.full {
            full::CGROUP => {
                oom.cgroup = path(&kill.full_path);
                oom.limit_bytes = limit(seen.counters.max);
                let role = self.role_of_full(kill, place, oom.cgroup.as_ref());
                is_own = role.is_some();
                oom.level = Some(match role {
                    Some(Role::Job) => Level::Job,
                    Some(Role::Step | Role::StepUser) => Level::Step,
                    _ => Level::Cgroup,
                });
            }
            full::NODES => {
                let is_allowed = |node: &u32| *node >= 64 || seen.numa_nodes >> node & 1 != 0;
                if self.machine.numa_nodes.iter().all(is_allowed) {
                    (oom.level, oom.limit_bytes) = (Some(Level::Node), self.machine.memory_bytes);
                    oom.unaccounted_bytes =
                        oom.limit_bytes.map(|all| all.saturating_sub(seen.counters.usage));
                } else {
                    oom.level = Some(Level::Numa);
                    oom.numa_nodes =
                        self.machine.numa_nodes.iter().copied().filter(is_allowed).collect();
                }
            }
            _ => return oom,
        }
        if !is_own {
            oom.holders = scene.holders(tree);
        }
        // The sums are of the whole machine, and say nothing of one NUMA node.
        if oom.level != Some(Level::Numa) {
            (oom.usage_bytes, oom.kinds) =
                (Some(seen.counters.usage), self.kinds(kill, is_own || place.is_none()));
        }
        oom.cause = match place {
            Some(_) if !is_own => Some(Cause::OutsideJob),
            _ => diagnosis::cause(
                &self.within_full(&oom, kill),
                place.and_then(|place| place.step.as_deref()),
            ),
        };
        // Telling these apart takes the other processes.
        oom.cause.take_if(|cause| {
            seen.is_whole == 0 && matches!(cause, Cause::OneProcess | Cause::ManyProcesses)
        });
        if oom.cause == Some(Cause::Tmpfs) {
            oom.mounts = scene.mounts_holding(oom.kinds.shmem_bytes.unwrap_or(0));
            if oom.mounts.is_empty() && seen.is_whole != 0 {
                oom.cause = Some(Cause::SharedMemory);
            }
        }
        oom
    }

    /// What the full cgroup is to the victim's job, if it is part of that job.
    fn role_of_full(
        &self,
        kill: &Kill,
        victim: Option<&Place>,
        full: Option<&Text>,
    ) -> Option<Role> {
        if let Some(cgroup) = self.tree.cgroups.get(&kill.oom.full_key) {
            return Some(cgroup.place.role);
        }
        // It is an ancestor of the victim's cgroup, so its depth tells.
        let depth = Path::new(&**full?).components().count() - 1;
        (depth >= victim?.job_depth).then(|| Place::parse(full?)).flatten().map(|place| place.role)
    }

    /// The scene without the processes of other steps, when a step's own limit was full.
    fn within_full(&self, oom: &Oom, kill: &Kill) -> Oom {
        let step =
            self.tree.cgroups.get(&kill.oom.full_key).and_then(|cgroup| cgroup.place.step.as_ref());
        let mut oom = oom.clone();
        oom.processes.retain(|row| step.is_none() || row.step.as_ref() == step);
        oom
    }

    fn trigger(&self, kill: &Kill) -> Trigger {
        let (who, thread) = (&kill.oom.trigger, &kill.oom.trigger_thread);
        let whose = self.event(Action::OomKill, 0, who.key);
        Trigger {
            pid: Some(who.pid),
            name: name(&who.name),
            thread: (*thread != who.name).then(|| name(thread)),
            slurm: whose.slurm.map(|Slurm { job_id, sluid, step, task, .. }| Slurm {
                job_id,
                sluid,
                step,
                task,
                ..Slurm::default()
            }),
            user: whose.user.or(Some(who.uid.into())),
        }
    }
}
