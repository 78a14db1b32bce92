//! Makes an `oom_kill` of a victim and its scene.

use std::path::Path;

use oomtrace_core::{
    analysis::diagnosis,
    event::{
        Action, Cause, Event, Kinds, Level, Memory, Oom, Parent, Process, Slurm, Text, Trigger,
    },
};
use tracer_common::{
    Key,
    record::{Image, Kill, Resident, full},
};

use super::{Ledger, Lookup, scene::Scene, summary::limit};
use crate::{
    host::slurm::path::{Place, Role},
    trace::probe::record::{name, path},
};

/// How many victims are remembered. The kernel can pick a dying process again by another thread.
const REMEMBERED: usize = 4096;

/// How long a large victim may take to give back its memory.
const EXITING_NS: u64 = 30_000_000_000;

impl Ledger {
    pub(super) fn kill(&mut self, time: u64, kill: &Kill, lookup: &impl Lookup) {
        if self.scene.id != Some(kill.oom.id) {
            // Rows are of an earlier OOM if it has an id. Sums over some would pass for the whole.
            if self.scene.id.is_some() || kill.oom.is_whole == 0 {
                self.scene = Scene::default();
            }
            (self.scene.id, self.scene.last_kill) = (Some(kill.oom.id), self.last_kill);
            self.scene.add_up(&self.tree);
            self.scene.stat = path(&kill.full_path).and_then(|cgroup| lookup.stat(&cgroup));
        }
        let victim = &kill.victim;
        let is_tracked = self.tree.cgroups.contains_key(&victim.key);
        if self.victims.contains(&(victim.pid, victim.start))
            || (self.machine.is_run && !is_tracked)
        {
            return;
        }
        self.last_kill = Some(time);
        self.victims.truncate(REMEMBERED);
        self.victims.push_front((victim.pid, victim.start));
        for key in self.tree.upward(victim.key).map(|(key, _)| key).collect::<Vec<_>>() {
            self.tree.cgroups.entry(key).and_modify(|cgroup| cgroup.kills += 1);
        }
        let event = self.kill_event(time, kill);
        self.events.push(event);
    }

    fn kill_event(&self, time: u64, kill: &Kill) -> Event {
        let (victim, place) = (&kill.victim, self.victims_place(kill));
        let mut event = self.event(Action::OomKill, time, victim.key);
        if let Some(place) = place.as_ref().filter(|_| !self.machine.is_run) {
            let slurm = event.slurm.get_or_insert_with(|| self.slurm_of(place));
            (slurm.step, slurm.task) = (place.step.clone(), place.task);
        }
        event.user = event
            .user
            .or(Some(place.as_ref().and_then(|place| place.uid).unwrap_or(victim.uid).into()));
        event.process = Some(Process {
            executable: path(&kill.image.executable),
            args: args(&kill.image),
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
        let oom = self.oom(time, kill, place.as_ref());
        // The advice for a step's limit is about the option that the step was given.
        if let (Some(slurm), Some(Level::Step)) = (&mut event.slurm, oom.level) {
            slurm.request = self
                .tree
                .upward(victim.key)
                .find_map(|(_, cgroup)| cgroup.request)
                .or(slurm.request);
        }
        event.oom = Some(oom);
        let job = self.tree.upward(victim.key).last();
        let was_watched = job
            .map_or(place.is_none(), |(_, job)| job.made.is_some_and(|made| made >= self.lost_at));
        event.oomtrace.complete = Some(was_watched && kill.oom.is_whole != 0);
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
        from_path
            .filter(|_| has_missed && !self.machine.is_run)
            .or(known.map(|cgroup| cgroup.place.clone()))
    }

    fn oom(&self, time: u64, kill: &Kill, place: Option<&Place>) -> Oom {
        let (scene, tree, seen) = (&self.scene, &self.tree, &kill.oom);
        let mut oom = Oom {
            id: format!("{}-{}", self.machine.name, self.clock.wall(seen.id).as_microsecond())
                .into(),
            trigger: Some(self.trigger(kill)),
            died_with_pid: (kill.died_with != 0).then_some(kill.died_with as u32),
            processes: scene.process_rows(
                tree,
                &Resident {
                    who: kill.victim,
                    anon: kill.anon,
                    shmem: kill.shmem,
                    ..Resident::default()
                },
            ),
            commands: scene.commands(tree),
            ..Oom::default()
        };
        let job: Option<Key> = tree.cgroups.get(&kill.victim.key).map(|cgroup| cgroup.job);
        if let (Some(job), Some(place)) = (job, place) {
            oom.job = scene.step_row(tree, job);
            oom.steps = scene.steps(tree, job, place);
            oom.tasks = scene.tasks(tree, job, tree.subject(kill.victim.key));
            oom.history = oom
                .job
                .iter()
                .flat_map(|row| tree.cgroups[&job].timeline.leading_to(time, row.used_bytes))
                .collect();
        }

        let mut is_own = false;
        match seen.full {
            full::CGROUP => {
                oom.cgroup = path(&kill.full_path);
                oom.limit_bytes = limit(seen.counters.max);
                let role = self.role_of_full(kill, place, oom.cgroup.as_ref());
                is_own = role.is_some();
                oom.level = Some(match role {
                    Some(Role::Job) if !self.machine.is_run => Level::Job,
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

    /// The lists are of the instant of the kill. How they divide comes from `memory.stat` a moment
    /// later, by when a script may have removed its files. Used memory that no process has is then
    /// still known to have been in tmpfs.
    fn kinds(&self, kill: &Kill, has_all_processes: bool) -> Kinds {
        let (seen, stat) = (&kill.oom, self.scene.stat);
        let is_within = |key| self.tree.upward(key).any(|(key, _)| key == seen.full_key);
        let is_tracked = self.tree.cgroups.contains_key(&seen.full_key);
        let within =
            self.scene.processes.iter().filter(|process| !is_tracked || is_within(process.who.key));
        let unowned = seen.anon.saturating_sub(within.map(|process| process.anon).sum());
        let swap = self.swap(&seen.counters).0;
        // Pages on their way to swap belong to no process either, and the counters lag a little.
        // Nor does the memory of a process that is exiting, such as the last victim.
        let is_calm =
            self.scene.last_kill.is_none_or(|time| seen.id.saturating_sub(time) > EXITING_NS);
        let is_sure = has_all_processes && seen.is_whole != 0 && swap == 0 && is_calm;
        let unowned = unowned.min(self.scene.mounts.iter().map(|mount| mount.used).sum());
        let unowned = is_sure.then_some(if unowned > seen.anon / 8 { unowned } else { 0 });
        let shmem = stat.map(|stat| stat.shmem).max(unowned).map(|bytes| bytes.min(seen.used));
        let dirty = stat.map(|stat| stat.dirty.min(seen.cache));
        let writeback = stat.map(|stat| stat.writeback.min(seen.cache - dirty.unwrap_or(0)));
        Kinds {
            anon_bytes: shmem.map(|shmem| seen.used - shmem),
            shmem_bytes: shmem,
            cache_bytes: Some(seen.cache - dirty.unwrap_or(0) - writeback.unwrap_or(0)),
            dirty_bytes: dirty,
            writeback_bytes: writeback,
            kernel_bytes: Some(seen.counters.usage.saturating_sub(seen.used + seen.cache)),
            swap_bytes: (seen.full == full::CGROUP).then_some(swap),
        }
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

fn args(image: &Image) -> Vec<Text> {
    const MOST: usize = 32;
    let bytes = &image.args[..image.args.len().min(image.args_len as usize)];
    // A process that sets its own title pads it with NULs.
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let mut args: Vec<Text> =
        bytes[..end].split(|&byte| byte == 0).filter(|_| end > 0).map(Text::from).collect();
    if args.len() > MOST || (image.args_len as usize > bytes.len() && end + 1 >= bytes.len()) {
        args.truncate(MOST);
        args.push("…".into());
    }
    args
}
