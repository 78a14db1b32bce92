//! Carries running jobs from one tracer to the next.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use oomtrace_core::{
    analysis::Tier,
    event::{Action, Command, Event, JobIdentity, SlowdownCause},
};
use serde::{Deserialize, Serialize};
use tracer_common::{Key, STRIDE, request};

use super::{
    Ledger, Lookup,
    commands::{Commands, command},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// When it was taken, in nanoseconds since boot.
    time: u64,
    /// Each job, and then its steps and tasks.
    subjects: Vec<Subject>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Subject {
    key: Key,
    made: Option<u64>,
    first_pid: Option<u32>,
    slowdowns: Vec<SlowdownCause>,
    /// Its commands are those that had ended.
    snapshot: Event,
    running: Vec<Running>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Running {
    pid: u32,
    start: u64,
    command: Command,
}

impl Checkpoint {
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty()
    }

    pub fn job_ids(&self) -> BTreeSet<u32> {
        self.subjects.iter().filter_map(|subject| subject.snapshot.job_id()).collect()
    }

    pub fn taken(&self) -> Timestamp {
        self.subjects.first().map_or(Timestamp::MIN, |subject| subject.snapshot.timestamp)
    }

    /// Drops the tasks, steps and jobs whose end is on record.
    pub fn forget(&mut self, mut has_ended: impl FnMut(&Event) -> bool) {
        self.subjects.retain(|subject| !has_ended(&subject.snapshot));
    }
}

impl Ledger {
    /// From the latest readings and list of processes.
    pub fn checkpoint(&self, time: u64, lookup: &impl Lookup) -> Checkpoint {
        let mut subjects = Vec::new();
        for &job in self.tree.jobs.keys() {
            let mut running = HashMap::<_, Vec<_>>::new();
            for (subject, who, totals) in self.running_commands(time, job, lookup) {
                running.entry(subject).or_default().push(Running {
                    pid: who.pid,
                    start: who.start,
                    command: command(&who.name, totals),
                });
            }
            for (key, snapshot) in self.summaries(time, job, &self.ended_commands(job, lookup)) {
                let cgroup = &self.tree.cgroups[&key];
                subjects.push(Subject {
                    key,
                    made: cgroup.made,
                    first_pid: cgroup.first_pid,
                    slowdowns: self
                        .tree
                        .jobs
                        .get(&key)
                        .map_or_else(Vec::new, |it| it.slowdowns.clone()),
                    snapshot,
                    running: running.remove(&key).unwrap_or_default(),
                });
            }
        }
        Checkpoint { time, subjects }
    }

    /// Takes up the jobs that were found running, once their processes have been listed, with what
    /// the checkpoint has of them. It ends the checkpoint's other jobs, steps and tasks.
    pub fn resume(&mut self, time: u64, checkpoint: Checkpoint, lookup: &mut impl Lookup) {
        let living = std::mem::take(&mut self.living);
        let mut peaks: HashMap<_, _> = living
            .values()
            .flatten()
            .map(|it| ((it.who.pid, it.who.start), it.anon + it.shmem))
            .collect();
        // Parts come after their whole, and must end before it.
        for mut subject in checkpoint.subjects.into_iter().rev() {
            let is_there = self.is_there(&subject);
            let mut commands = Commands::default();
            subject.snapshot.commands.iter().for_each(|command| commands.add(command));
            for Running { pid, start, command } in subject.running.drain(..) {
                match peaks.get_mut(&(pid, start)).filter(|_| is_there) {
                    Some(peak) => *peak = command.peak_bytes.max(*peak),
                    None if &*command.name == "slurmstepd" => {}
                    None => commands.add(&command),
                }
            }
            match is_there {
                true => self.restore(time, checkpoint.time, subject, commands, lookup),
                false => self.end_unseen(time, subject.snapshot, &commands),
            }
        }
        self.tree.note_running(living.values().flatten());
        for who in living.values().flatten().map(|process| process.who) {
            let is_first =
                self.tree.cgroups.get(&who.key).is_some_and(|it| it.first_pid == Some(who.pid));
            let peak = peaks[&(who.pid, who.start)];
            if peak >= STRIDE || is_first {
                lookup.request(&[
                    request::RESTORE_PROCESS,
                    who.key,
                    peak,
                    who.pid.into(),
                    who.start,
                    is_first.into(),
                ]);
            }
        }
    }

    fn is_there(&self, subject: &Subject) -> bool {
        let cgroup_id = |job: &JobIdentity| job.slurm()?.cgroup_id.clone();
        let saved = JobIdentity::of(&subject.snapshot).as_ref().and_then(cgroup_id);
        self.tree.job(subject.key).is_some_and(|job| cgroup_id(&job.identity) == saved)
    }

    fn restore(
        &mut self,
        time: u64,
        saved_at: u64,
        subject: Subject,
        commands: Commands,
        lookup: &mut impl Lookup,
    ) {
        let Subject { key, made, first_pid, slowdowns, snapshot, .. } = subject;
        let peak = snapshot.peak().unwrap_or(0);
        for key in [key, self.tree.measured(key)] {
            lookup.request(&[request::RESTORE_CGROUP, key, peak]);
        }
        if let Some((job, saved)) = self.tree.jobs.get_mut(&key).zip(JobIdentity::of(&snapshot)) {
            let learned = std::mem::replace(&mut job.identity, saved);
            job.is_owner_certain |= job.identity.owner.is_some();
            job.identity.owner = job.identity.owner.or(learned.owner);
            (job.slowdowns, job.unseen_at) = (slowdowns, time);
        }
        let Some(cgroup) = self.tree.cgroups.get_mut(&key) else { return };
        (cgroup.made, cgroup.first_pid) = (made, first_pid);
        cgroup.ran |= !snapshot.commands.is_empty() || snapshot.task().is_some();
        cgroup.peak_below = cgroup.peak_below.max(peak);
        cgroup.kills += snapshot.oom_kills.unwrap_or(0);
        cgroup.commands.add_all(&commands);
        cgroup.rank = snapshot.slurm.and_then(|slurm| slurm.rank);
        cgroup.first_exit = snapshot.process.map(|process| (process, snapshot.exit));
        cgroup.timeline.prepend(&snapshot.memory.unwrap_or_default().history, saved_at);
    }

    /// Its end has no `event.end`, since nothing saw when that was.
    fn end_unseen(&mut self, time: u64, snapshot: Event, commands: &Commands) {
        let mut end =
            Event { timestamp: self.clock.wall(time), commands: commands.rows(), ..snapshot };
        end.event.action = match Tier::of(&end) {
            Some(Tier::Task) => Action::TaskEnd,
            Some(Tier::Step) => Action::StepEnd,
            _ => Action::JobEnd,
        };
        end.oomtrace.complete = Some(false);
        if let Some(memory) = &mut end.memory {
            (memory.used_bytes, memory.history) = (None, Vec::new());
        }
        self.events.push(end);
    }
}
