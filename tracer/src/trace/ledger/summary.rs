//! The events that sum up a task, step or job: at its end, or while it runs.

use oomtrace_core::event::{Action, Command, Event, Memory};
use tracer_common::{
    CommandKey, CommandTotals, Key,
    record::{Counters, Reading},
};

use super::{
    Ledger, Lookup,
    tree::{Commands, add_command},
};
use crate::{
    host::{cgroup::Version, slurm::path::Role},
    trace::probe::record::name,
};

/// How long Slurm may take from removing one of a job's cgroups to removing the next.
pub const WINDING_UP_NS: u64 = 3_000_000_000;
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
            ..self.memory(&reading)
        });
        if let Some(memory) = event.memory.as_mut().filter(|_| cgroup.place.role != Role::Task) {
            memory.history = cgroup.timeline.overview(time);
        }
        if !cgroup.had_tasks {
            event.commands = itemise(commands);
            // On cgroup v1 it lives among the step's own processes.
            event.commands.retain(|command| &*command.name != "slurmstepd");
        }
        if let Some((process, exit)) = cgroup.first_exit.clone() {
            (event.process, event.exit) = (Some(process), exit);
        }
        event.oom_kills = Some(cgroup.kills);
        event.event.start = cgroup.made.map(|made| self.clock.wall(made));
        event.oomtrace.complete = Some(cgroup.made.is_some_and(|made| made >= self.lost_at));
        Some(event)
    }

    /// Ends a cgroup, and any below it whose own end was lost.
    pub(super) fn end(&mut self, time: u64, key: Key, lookup: &mut impl Lookup) {
        let children = self.tree.cgroups.get(&key).map(|cgroup| cgroup.children.clone());
        for child in children.unwrap_or_default() {
            // No tracepoint tells of a cgroup that loses its memory controller before it goes.
            lookup.untrack(child);
            self.end(time, child, lookup);
        }
        let mut commands = self
            .tree
            .cgroups
            .get_mut(&key)
            .map(|cgroup| std::mem::take(&mut cgroup.commands))
            .unwrap_or_default();
        for name in self.command_names.remove(&key).unwrap_or_default() {
            if let Some(totals) = lookup.take_command(CommandKey { group: key, name }) {
                add_command(&mut commands, name, totals);
            }
        }
        let Some(role) = self.tree.cgroups.get(&key).map(|cgroup| cgroup.place.role) else {
            return;
        };
        let action = match role {
            Role::Job => Action::JobEnd,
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
            commands
                .into_iter()
                .for_each(|(name, totals)| add_command(&mut parent.commands, name, totals));
        }
    }

    /// The jobs that have no process left. Slurm removes cgroups as best it can, and leaves some.
    pub fn abandoned(&mut self, time: u64, lookup: &impl Lookup) -> Vec<Key> {
        let due = self
            .tree
            .jobs
            .iter_mut()
            .filter(|(_, job)| job.check_at <= time && !self.machine.is_run);
        let empty = due.filter_map(|(&key, job)| {
            job.check_at = time + CHECK_EVERY_NS;
            let cgroup = &self.tree.cgroups[&key];
            ((cgroup.ran || cgroup.made.is_none()) && lookup.is_empty(&cgroup.path)).then_some(key)
        });
        empty.collect()
    }

    /// Ends such a job. One that had ended before the tracer began goes without a word.
    pub fn abandon(&mut self, time: u64, job: Key, lookup: &mut impl Lookup) {
        let (ran, before) =
            (self.tree.cgroups.get(&job).is_some_and(|job| job.ran), self.events.len());
        lookup.untrack(job);
        self.end(time, job, lookup);
        if !ran {
            self.events.truncate(before);
        }
    }

    /// A running job with its steps and tasks, from the latest readings and list of processes.
    pub fn snapshot(&self, time: u64, job: Key, lookup: &impl Lookup) -> Vec<Event> {
        let cgroups = self.tree.downward(job);
        let mut commands = std::collections::HashMap::<Key, Commands>::new();
        for &(key, cgroup) in
            cgroups.iter().filter(|(_, cgroup)| cgroup.place.role != Role::StepDaemon)
        {
            let commands = commands.entry(self.tree.subject(key).unwrap_or(job)).or_default();
            let names = self.command_names.get(&key).into_iter().flatten();
            let ended = names
                .filter_map(|&name| Some((name, lookup.command(CommandKey { group: key, name })?)));
            let running = self.living.get(&key).into_iter().flatten().filter_map(|process| {
                let totals = CommandTotals {
                    count: 1,
                    peak: process.peak.max(process.anon + process.shmem),
                    cpu_ns: lookup.cpu_ns(process.who.pid)?,
                    wall_ns: time.saturating_sub(process.who.start),
                };
                Some((process.who.name, totals))
            });
            for (name, totals) in cgroup.commands.clone().into_iter().chain(ended).chain(running) {
                add_command(commands, name, totals);
            }
        }
        cgroups
            .iter()
            .filter_map(|(key, _)| self.summary(Action::Snapshot, time, *key, commands.get(key)?))
            .collect()
    }
}

fn itemise(commands: &Commands) -> Vec<Command> {
    let seconds = |ns: u64| (ns as f64 / 1e6).round() / 1e3;
    let counted = commands.iter().filter(|(_, totals)| totals.count > 0);
    let mut rows: Vec<Command> = counted
        .map(|(command, totals)| Command {
            name: if command[0] == 0 { "(others)".into() } else { name(command) },
            count: totals.count,
            peak_bytes: totals.peak,
            cpu_seconds: seconds(totals.cpu_ns),
            wall_seconds: seconds(totals.wall_ns),
        })
        .collect();
    rows.sort_by(|a, b| {
        b.peak_bytes.cmp(&a.peak_bytes).then(b.cpu_seconds.total_cmp(&a.cpu_seconds))
    });
    rows
}
