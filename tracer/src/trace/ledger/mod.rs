//! Folds the probes' records into events. It does no I/O: what it must look up, it asks a
//! [`Lookup`] for. Any record may be missing, so none is relied on to have come.

mod checkpoint;
mod commands;
mod details;
mod exit;
mod growth;
mod kill;
mod kinds;
mod launch;
mod losses;
mod outlook;
mod owner;
mod pressure;
mod rows;
mod scene;
mod summary;
#[cfg(test)]
mod tests;
mod tick;
mod timeline;
mod tree;

use std::collections::{HashMap, HashSet};

use kill::Victims;
use oomtrace_core::event::{Action, Event, JobIdentity, Process, Site, Text};
use scene::Scene;
use tracer_common::{
    CommandKey, CommandTotals, Key, Name,
    record::{Made, Reading, Resident, Who, occasion, origin},
};
use tree::{Cgroup, Job, Tree};

use crate::{
    host::{
        cgroup::{self, Stat, Version},
        clock::Clock,
        slurm::path::{Place, Role, job_in_title},
    },
    trace::probe::record::{Body, Record, name, path, until_nul},
};

pub use checkpoint::Checkpoint;

pub trait Lookup {
    fn command(&self, key: CommandKey) -> Option<CommandTotals>;
    fn take_command(&mut self, key: CommandKey) -> Option<CommandTotals>;
    /// Has the probes run one of [`tracer_common::request`] that has no answer.
    fn request(&mut self, arguments: &[u64]);
    fn stat(&self, cgroup: &str) -> Option<Stat>;
    /// Whether a cgroup is there and has no process in or below it.
    fn is_empty(&self, cgroup: &str) -> bool;
    fn high_events(&self, cgroup: &str) -> Option<u64>;
    /// The id of a job that was running before the tracer, in a folder named by SLUID.
    fn job_id(&self, cgroup: &str) -> Option<u32>;
    fn site(&mut self, node: &str, partition: Option<&str>) -> Option<Site>;
    /// The CPU time of a running process.
    fn cpu_ns(&self, pid: u32) -> Option<u64>;
}

/// What the ledger is told at the start.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The short host name.
    pub name: Text,
    pub memory_bytes: Option<u64>,
    pub numa_nodes: Vec<u32>,
    pub version: Version,
    /// Tells this boot from others, since keys are used again after one.
    pub boot_id: Text,
    /// When the probes began.
    pub start: u64,
    /// Exits are reported from this peak on.
    pub large_bytes: u64,
}

pub struct Ledger {
    pub clock: Clock,
    machine: Machine,
    tree: Tree,
    /// The commands that the probes are adding up, by cgroup.
    command_names: HashMap<Key, HashSet<Name>>,
    /// Environments that are arriving in pieces, by pid, with when each began to.
    environments: HashMap<u32, (u64, Vec<u8>)>,
    /// The processes last listed on request, by cgroup.
    living: HashMap<Key, Vec<Resident>>,
    /// Cgroups that were busy, and may use memory that their lists do not show.
    unlisted: HashSet<Key>,
    scene: Scene,
    victims: Victims,
    last_kill: Option<u64>,
    /// When records were last found missing that may have been any job's.
    lost_at: u64,
    /// Records are missing, so the ledger may be out of step with the probes.
    pub is_astray: bool,
    events: Vec<Event>,
}

impl Ledger {
    pub fn new(machine: Machine) -> Self {
        Self {
            clock: Clock::default(),
            machine,
            tree: Tree::default(),
            command_names: HashMap::new(),
            environments: HashMap::new(),
            living: HashMap::new(),
            unlisted: HashSet::new(),
            scene: Scene::default(),
            victims: Victims::default(),
            last_kill: None,
            lost_at: 0,
            is_astray: false,
            events: Vec::new(),
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn fold(&mut self, Record { time, body }: Record, lookup: &mut impl Lookup) {
        match body {
            Body::Made(made) => self.made(time, &made, lookup),
            Body::Reading(reading) => self.reading(time, *reading, lookup),
            Body::Level(level) => {
                self.tree
                    .cgroups
                    .entry(level.key)
                    .and_modify(|cgroup| cgroup.timeline.push(time, level.total));
                self.tree.jobs.entry(level.key).and_modify(|job| job.floor.push(time, level.total));
            }
            Body::Started(started) => {
                self.tree.saw_program(started.key);
                self.tree.note_launch(&started);
                if let Some(cgroup) =
                    self.tree.cgroups.get_mut(&started.key).filter(|cgroup| cgroup.made.is_some())
                {
                    cgroup.first_pid = Some(started.pid);
                }
            }
            Body::Environment(piece) => self.environment(time, &piece, lookup),
            Body::Arguments(arguments) => self.arguments(time, &arguments),
            Body::CommandKey(key) => {
                self.command_names.entry(key.group).or_default().insert(key.name);
            }
            Body::Exit(exit) => self.exit(time, &exit),
            Body::Resident(process) if process.occasion == occasion::OOM => {
                self.next_scene().processes.push(*process)
            }
            Body::Resident(process) => {
                self.tree.saw_program(process.who.key);
                self.living.entry(process.who.key).or_default().push(*process);
            }
            Body::Stray(stray) => self.next_scene().strays.push(*stray),
            Body::Tmpfs(mount) => self.next_scene().mounts.push(*mount),
            Body::Kill(kill) => self.kill(time, &kill, lookup),
        }
    }

    /// The scene of the OOM whose first victim is yet to come.
    fn next_scene(&mut self) -> &mut Scene {
        if self.scene.id.is_some() {
            self.scene = Scene::default();
        }
        &mut self.scene
    }

    fn made(&mut self, time: u64, made: &Made, lookup: &impl Lookup) {
        if self.tree.cgroups.contains_key(&made.key) {
            return;
        }
        let path = path(&made.path).unwrap_or_default();
        let (job, place) = match self.tree.cgroups.get_mut(&made.parent) {
            Some(parent) => {
                parent.children.insert(made.key);
                // On cgroup v1 a step's folder is its user's, who can make a `task_7` in it.
                let name = if made.origin == origin::USER { "" } else { cgroup::name(&path) };
                (parent.job, parent.place.child(name))
            }
            None if made.parent == 0 => {
                let Some(place) = Self::place_of_job(made, &path, lookup) else { return };
                let mut identity = self.identity_of(&place);
                if let Some(slurm) = identity.slurm_mut() {
                    slurm.cgroup_id = Some(format!("{}-{}", self.machine.boot_id, made.key).into());
                }
                self.tree.jobs.insert(made.key, Job::new(identity, time));
                (made.key, place)
            }
            None => return,
        };
        let made_at = (made.origin != origin::FOUND).then_some(time);
        let mut cgroup =
            Cgroup { parent: made.parent, job, path, place, made: made_at, ..Cgroup::default() };
        if made_at.is_some() {
            cgroup.timeline.push(time, 0);
        }
        self.tree.cgroups.insert(made.key, cgroup);
    }

    fn place_of_job(made: &Made, path: &str, lookup: &impl Lookup) -> Option<Place> {
        let mut place = Place::of_job(path)?;
        if place.role == Role::Job && made.origin == origin::USER {
            return None;
        }
        if place.sluid.is_some() {
            place.job_id = job_in_title(until_nul(&made.title)).or_else(|| lookup.job_id(path));
        }
        Some(place)
    }

    fn identity_of(&self, place: &Place) -> JobIdentity {
        let mut identity = place.identity();
        if let Some(slurm) = identity.slurm_mut() {
            slurm.node.get_or_insert_with(|| self.machine.name.clone());
        }
        identity
    }

    fn reading(&mut self, time: u64, reading: Reading, lookup: &mut impl Lookup) {
        let key = reading.key;
        self.note_overflow(time, &reading);
        self.tree.cgroups.entry(key).and_modify(|cgroup| {
            // A process can be moved in after its exec.
            cgroup.ran |= reading.peak >= 4 << 20;
            cgroup.reading = Some(reading);
        });
        match reading.occasion {
            occasion::OOM => _ = self.next_scene().readings.insert(key, reading),
            occasion::REMOVED => self.end(time, key, lookup),
            occasion::NEAR_LIMIT if self.tree.cgroups.contains_key(&key) => {
                let event = Event {
                    memory: Some(self.memory(&reading)),
                    ..self.event(Action::NearLimit, time, key)
                };
                self.events.push(event);
            }
            occasion::TICK => self.ticked(time, &reading, lookup),
            _ => {}
        }
    }

    fn process(&self, who: &Who) -> Process {
        Process {
            pid: who.pid,
            name: name(&who.name),
            rank: self.tree.rank(who),
            ..Process::default()
        }
    }

    /// An event that says whose the cgroup is, and no more.
    pub fn event(&self, action: Action, time: u64, key: Key) -> Event {
        let mut event = Event::new(action, self.clock.wall(time));
        let Some(cgroup) = self.tree.cgroups.get(&key) else { return event };
        let (job, Place { step, task, .. }) = (&self.tree.jobs[&cgroup.job], cgroup.place.clone());
        job.identity.label(&mut event, step, task);
        if let Some(slurm) = &mut event.slurm {
            slurm.rank = self.tree.upward(key).find_map(|(_, cgroup)| cgroup.rank);
        }
        event
    }

    pub fn jobs(&self) -> Vec<Key> {
        self.tree.jobs.keys().copied().collect()
    }

    pub fn cgroups(&self) -> impl ExactSizeIterator<Item = Key> {
        self.tree.cgroups.keys().copied()
    }

    /// Drops the list of processes, and the environments whose last piece never came.
    pub fn tidy(&mut self, time: u64) {
        self.living = HashMap::new();
        self.environments.retain(|_, (began, _)| time.saturating_sub(*began) < 2_000_000_000);
    }

    /// Gives up the room of many cgroups that have gone, and says whether it did.
    pub fn shrink(&mut self) -> bool {
        let is_roomy = self.tree.cgroups.capacity() > 4 * self.tree.cgroups.len() + 256;
        if is_roomy {
            self.tree.cgroups.shrink_to_fit();
            self.command_names.shrink_to_fit();
        }
        is_roomy
    }

    /// After a loss: takes up the commands that the probes hold, and ends the cgroups that are gone.
    pub fn reconcile(
        &mut self,
        time: u64,
        commands: HashSet<CommandKey>,
        gone: Vec<Key>,
        lookup: &mut impl Lookup,
    ) {
        for key in commands {
            self.command_names.entry(key.group).or_default().insert(key.name);
        }
        for key in gone {
            // Its last reading was lost, and an earlier one would pass for its peak.
            self.tree.cgroups.entry(key).and_modify(|cgroup| cgroup.reading = None);
            if let Some(job) = self.tree.job_mut(key) {
                job.unseen_at = time;
            }
            self.end(time, key, lookup);
        }
    }
}
