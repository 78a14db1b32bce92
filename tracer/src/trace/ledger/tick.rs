//! Takes in the reading of each second: slowdowns, growth, and what only `memory.stat` has.

use oomtrace_core::event::{Action, Event, Growth, JobIdentity};
use tracer_common::{Key, record::Reading};

use super::{Ledger, Lookup, summary};
use crate::host::cgroup::Stat;

impl Ledger {
    pub(super) fn ticked(&mut self, time: u64, reading: &Reading, lookup: &impl Lookup) {
        self.watch_growth(time, reading);
        let is_swapped = self.swap(&reading.counters).0 > 0;
        let Some(cgroup) = self.tree.cgroups.get_mut(&reading.key) else { return };
        if cgroup.children.is_empty() && reading.counters.usage >= reading.own + (2 << 20) {
            self.unlisted.insert(reading.key);
        }
        let Some(slowdown) =
            cgroup.pressure.observe(time, reading, is_swapped, &cgroup.path, lookup)
        else {
            return;
        };
        let Some(job) =
            self.tree.job_mut(reading.key).filter(|job| !job.slowdowns.contains(&slowdown.cause))
        else {
            return;
        };
        job.slowdowns.push(slowdown.cause);
        let event = self.event(Action::Slowdown, time, reading.key);
        self.events.push(Event {
            slowdown: Some(slowdown),
            memory: Some(self.memory(reading)),
            ..event
        });
    }

    /// Warns once, when the limit is no further ahead than a few times as long as the rate has held.
    fn watch_growth(&mut self, time: u64, reading: &Reading) {
        let Some(job) = self.tree.jobs.get_mut(&reading.key) else { return };
        job.floor.push(time, reading.total);
        let end = job.identity.slurm().and_then(|slurm| slurm.end_time);
        let time_left =
            end.map_or(i64::MAX, |end| end.duration_since(self.clock.wall(time)).as_secs());
        let is_due = |it: &Growth| {
            it.seconds_left.is_some_and(|left| left <= 4 * it.seconds && (left as i64) < time_left)
        };
        job.growth = job.floor.growth(summary::limit(reading.limit));
        let Some(growth) = job.growth.filter(is_due) else { return };
        if !std::mem::replace(&mut job.is_warned, true) {
            let (memory, event) =
                (Some(self.memory(reading)), self.event(Action::Growth, time, reading.key));
            self.events.push(Event { growth: Some(growth), memory, ..event });
        }
    }

    /// The running jobs that are growing steadily.
    pub fn growing(&self) -> impl Iterator<Item = (&JobIdentity, Growth)> {
        self.tree.jobs.values().filter_map(|job| Some((&job.identity, job.growth?)))
    }

    /// The `memory.stat` of a few cgroups that may have `MADV_FREE` memory or reserved huge pages.
    /// One process's show at each sample, but only that file has those of several.
    pub fn stats_due(&mut self, time: u64, lookup: &impl Lookup) -> Vec<(Key, Stat)> {
        const FILES_A_TICK: usize = 8;
        self.unlisted.retain(|key| self.tree.cgroups.contains_key(key));
        let mut due: Vec<Key> = self.unlisted.iter().copied().collect();
        due.sort_by_key(|key| self.tree.cgroups[key].stat_at);
        let read = |key| {
            self.unlisted.remove(&key);
            let cgroup = self.tree.cgroups.get_mut(&key)?;
            cgroup.stat_at = time;
            let stat = lookup.stat(&cgroup.path)?;
            self.tree.note_mapped(key, stat.mapped.saturating_sub(stat.shmem));
            Some((key, stat))
        };
        due.into_iter().take(FILES_A_TICK).filter_map(read).collect()
    }
}
