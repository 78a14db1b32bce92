//! The events that sum up a task, step or job: at its end, or while it runs.

use std::collections::HashMap;

use oomtrace_core::event::{Action, Event, Memory};
use tracer_common::{
    CommandKey, CommandTotals, Key,
    record::{Counters, Reading, Who},
    request,
};

use super::{Ledger, Lookup, commands::Commands, tree::WINDING_UP_NS};
use crate::host::{cgroup::Version, slurm::path::Role};

/// Survivors that have been idle for less than this may only be waiting for a moment.
const IDLE_NS: u64 = 5_000_000_000;
const CHECK_EVERY_NS: u64 = 60_000_000_000;

/// A limit as the probes give it.
pub fn limit(bytes: u64) -> Option<u64> {
    (bytes != u64::MAX).then_some(bytes)
}

/// A sampled peak errs a little high, and the kernel's high-water mark bounds it.
pub fn peak(reading: &Reading, at_least: u64) -> u64 {
    reading.peak.min(reading.counters.watermark).max(at_least)
}

impl Ledger {
    /// What is in swap, and the most that was.
    pub(super) fn swap(&self, counters: &Counters) -> (u64, u64) {
        match self.machine.version {
            Version::V2 => (counters.swap_usage, counters.swap_watermark),
            Version::V1 => {
                // The two counters are charged one after the other, a batch at a time.
                let beyond = |both: u64, memory| {
                    Some(both.saturating_sub(memory)).filter(|&bytes| bytes > 4 << 20)
                };
                let now = beyond(counters.swap_usage, counters.usage);
                (now.unwrap_or(0), beyond(counters.swap_watermark, counters.watermark).unwrap_or(0))
            }
        }
    }

    pub(super) fn memory(&self, reading: &Reading) -> Memory {
        Memory {
            used_bytes: Some(reading.total),
            peak_bytes: Some(peak(reading, reading.total)),
            peak_with_cache_bytes: Some(reading.counters.watermark),
            peak_swap_bytes: Some(self.swap(&reading.counters).1).filter(|&bytes| bytes > 0),
            limit_bytes: limit(reading.limit),
            ..Memory::default()
        }
    }

    fn summary(&self, action: Action, time: u64, key: Key, commands: &Commands) -> Option<Event> {
        let cgroup = self.tree.cgroups.get(&key).filter(|cgroup| cgroup.is_subject())?;
        if cgroup.place.role == Role::Task && !cgroup.ran {
            return None;
        }
        let mut event = self.event(action, time, key);
        let reading = cgroup.user_reading.or(self.tree.cgroups[&self.tree.measured(key)].reading);
        event.memory = reading.map(|reading| Memory {
            peak_bytes: Some(peak(&reading, reading.total.max(cgroup.peak_below))),
            peak_kernel_bytes: Some(reading.kernel_peak),
            peak_mapped_bytes: Some(cgroup.mapped_peak.max(commands.mapped)).filter(|&it| it > 0),
            ..self.memory(&reading)
        });
        if let Some(memory) = event.memory.as_mut().filter(|_| cgroup.place.role != Role::Task) {
            memory.history = cgroup.timeline.overview(time);
        }
        if !cgroup.had_tasks {
            event.commands = commands.rows();
            // On cgroup v1 it lives among the step's own processes.
            event.commands.retain(|command| &*command.name != "slurmstepd");
        }
        if let Some((process, exit)) = cgroup.first_exit.clone() {
            (event.process, event.exit) = (Some(process), exit);
        }
        event.oom_kills = Some(cgroup.kills);
        event.growth = self.tree.jobs.get(&key).and_then(|job| job.floor.growth(event.limit()));
        event.event.start = cgroup.made.map(|made| self.clock.wall(made));
        event.oomtrace.complete = Some(self.is_complete(key));
        event.events_omitted =
            self.tree.jobs.get(&key).map(|job| job.overflow.omitted).filter(|&count| count > 0);
        Some(event)
    }

    /// Ends a cgroup, and any below it whose own end was lost.
    pub(super) fn end(&mut self, time: u64, key: Key, lookup: &mut impl Lookup) {
        let below: Vec<_> =
            self.tree.downward(key).into_iter().skip(1).map(|(key, _)| key).collect();
        for child in below.into_iter().rev() {
            // No tracepoint tells of a cgroup that loses its memory controller before it goes.
            lookup.request(&[request::FORGET, child]);
            self.end_leaf(time, child, lookup);
        }
        self.end_leaf(time, key, lookup);
    }

    fn end_leaf(&mut self, time: u64, key: Key, lookup: &mut impl Lookup) {
        let mut commands = self
            .tree
            .cgroups
            .get_mut(&key)
            .map(|cgroup| std::mem::take(&mut cgroup.commands))
            .unwrap_or_default();
        for name in self.command_names.remove(&key).unwrap_or_default() {
            if let Some(totals) = lookup.take_command(CommandKey { group: key, name }) {
                commands.add_totals(&name, totals);
            }
        }
        let Some(role) = self.tree.cgroups.get(&key).map(|cgroup| cgroup.place.role) else {
            return;
        };
        let action = match role {
            Role::Job | Role::Run => Action::JobEnd,
            Role::Step => Action::StepEnd,
            _ => Action::TaskEnd,
        };
        if let Some(mut event) = self.summary(action, time, key, &commands) {
            event.event.end = Some(event.timestamp);
            self.events.push(event);
        }

        if let Some(job) = self.tree.job_mut(key) {
            job.check_at = time.saturating_add(WINDING_UP_NS);
        }
        self.tree.note_mapped(key, 0);
        self.tree.jobs.remove(&key);
        let Some(ended) = self.tree.cgroups.remove(&key) else { return };
        let Some(parent) = self.tree.cgroups.get_mut(&ended.parent) else { return };
        parent.children.remove(&key);
        if role == Role::StepDaemon {
            return;
        }
        let peak = ended.reading.map_or(0, |reading| peak(&reading, 0));
        parent.peak_below = parent.peak_below.max(ended.peak_below).max(peak);
        if role == Role::StepUser {
            parent.user_reading = ended.reading;
        }
        if !ended.is_subject() {
            parent.commands.add_all(&commands);
        }
    }

    /// The jobs that have no process left. Slurm removes cgroups as best it can, and leaves some.
    pub fn abandoned(&mut self, time: u64, lookup: &impl Lookup) -> Vec<Key> {
        let due = self.tree.jobs.iter_mut().filter(|(_, job)| job.check_at <= time);
        let empty = due.filter_map(|(&key, job)| {
            job.check_at = time + CHECK_EVERY_NS;
            let cgroup = &self.tree.cgroups[&key];
            (cgroup.place.role == Role::Job
                && (cgroup.ran || cgroup.made.is_none())
                && lookup.is_empty(&cgroup.path))
            .then_some(key)
        });
        empty.collect()
    }

    /// Ends such a job. One that had ended before the tracer began goes without a word.
    pub fn abandon(&mut self, time: u64, job: Key, lookup: &mut impl Lookup) {
        let (ran, before) =
            (self.tree.cgroups.get(&job).is_some_and(|job| job.ran), self.events.len());
        lookup.request(&[request::FORGET, job]);
        self.end(time, job, lookup);
        if !ran {
            self.events.truncate(before);
        }
    }

    /// A running job with its steps and tasks, from the latest readings and list of processes.
    pub fn snapshot(&self, time: u64, job: Key, lookup: &impl Lookup) -> Vec<Event> {
        let mut commands = self.ended_commands(job, lookup);
        let running = self.running_commands(time, job, lookup);
        for &(subject, who, totals) in &running {
            commands.entry(subject).or_default().add_totals(&who.name, totals);
        }
        let idle = self.idle_seconds(time, job, &running);
        let summaries = self.summaries(time, job, &commands);
        summaries
            .map(|(key, event)| Event { idle_seconds: idle.filter(|_| key == job), ..event })
            .collect()
    }

    /// The time since the job's last kill, if none of its processes has begun or done work since.
    fn idle_seconds(
        &self,
        time: u64,
        job: Key,
        running: &[(Key, &Who, CommandTotals)],
    ) -> Option<u64> {
        let (killed_at, before) = self.tree.jobs.get(&job)?.survivors.as_ref()?;
        let elapsed = time.checked_sub(*killed_at).filter(|&elapsed| elapsed >= IDLE_NS)?;
        let is_idle = |(_, who, totals): &(Key, &Who, CommandTotals)| {
            let cpu = before.get(&who.pid).map(|&before| totals.cpu_ns.saturating_sub(before));
            who.name.starts_with(b"slurmstepd\0") || cpu.is_some_and(|cpu| cpu <= elapsed / 20)
        };
        (!running.is_empty() && running.iter().all(is_idle)).then_some(elapsed / 1_000_000_000)
    }

    /// The snapshots of a job, its steps and its tasks, each with its key.
    pub(super) fn summaries(
        &self,
        time: u64,
        job: Key,
        commands: &HashMap<Key, Commands>,
    ) -> impl Iterator<Item = (Key, Event)> {
        self.tree.downward(job).into_iter().filter_map(move |(key, _)| {
            Some((key, self.summary(Action::Snapshot, time, key, commands.get(&key)?)?))
        })
    }

    /// The cgroups of a job whose commands count, each with the task, step or job that they count
    /// toward.
    fn counted(&self, job: Key) -> impl Iterator<Item = (Key, Key)> {
        let cgroups = self.tree.downward(job).into_iter();
        let counted = cgroups.filter(|(_, cgroup)| cgroup.place.role != Role::StepDaemon);
        counted.map(move |(key, _)| (key, self.tree.subject(key).unwrap_or(job)))
    }

    /// By task, step or job.
    pub(super) fn ended_commands(&self, job: Key, lookup: &impl Lookup) -> HashMap<Key, Commands> {
        let mut all = HashMap::<_, Commands>::new();
        for (key, subject) in self.counted(job) {
            let commands = all.entry(subject).or_default();
            commands.add_all(&self.tree.cgroups[&key].commands);
            for &name in self.command_names.get(&key).into_iter().flatten() {
                if let Some(totals) = lookup.command(CommandKey { group: key, name }) {
                    commands.add_totals(&name, totals);
                }
            }
        }
        all
    }

    /// Each running process as one run of its command, with the task, step or job that it is in.
    pub(super) fn running_commands(
        &self,
        time: u64,
        job: Key,
        lookup: &impl Lookup,
    ) -> Vec<(Key, &Who, CommandTotals)> {
        let running = self.counted(job).flat_map(|(key, subject)| {
            self.living.get(&key).into_iter().flatten().filter_map(move |process| {
                let totals = CommandTotals {
                    count: 1,
                    mapped: process.mapped,
                    peak: process.peak.max(process.anon + process.shmem),
                    cpu_ns: lookup.cpu_ns(process.who.pid)?,
                    wall_ns: time.saturating_sub(process.who.start),
                    ..CommandTotals::default()
                };
                Some((subject, &process.who, totals))
            })
        });
        running.collect()
    }
}
