//! States what the probes lost, and marks what it concerns as incomplete.

use oomtrace_core::event::{Action, Lost};
use oomtrace_core::render;
use tracer_common::{
    Key, Losses,
    record::{Reading, occasion},
};

use super::Ledger;

impl Ledger {
    /// Takes the losses that are no one job's, as totals at two times. They mark every job.
    pub fn note_losses(&mut self, before: (Losses, u64), now: (Losses, u64)) {
        if before.0 != now.0 {
            self.lost_at = now.1;
            self.state_loss(0, before, now);
        }
    }

    /// Takes what a reading says of its job's own losses. They are stated once a tick at most.
    pub(super) fn note_overflow(&mut self, time: u64, reading: &Reading) {
        let is_of_job = self.tree.jobs.contains_key(&reading.key);
        let Some(job) = self.tree.job_mut(reading.key) else { return };
        job.overflow = reading.overflow;
        job.unseen_at = job.unseen_at.max(reading.overflow.lost_at);
        if is_of_job && matches!(reading.occasion, occasion::TICK | occasion::REMOVED) {
            let now = (reading.overflow.losses, time);
            let before = std::mem::replace(&mut job.stated, now);
            if before.0 != now.0 {
                self.state_loss(reading.key, before, now);
            }
        }
    }

    fn state_loss(&mut self, job: Key, (before, since): (Losses, u64), (now, time): (Losses, u64)) {
        let more = |count: fn(Losses) -> u64| count(now).saturating_sub(count(before));
        let (records, untracked) = (more(|it| it.records), more(|it| it.untracked));
        self.is_astray |= records > 0;
        let mut event = self.event(Action::EventsLost, time, job);
        (event.event.start, event.event.end) =
            (Some(self.clock.wall(since)), Some(event.timestamp));
        event.lost = Some(Lost { records: records + untracked, kills: more(|it| it.kills) });
        if untracked > 0 {
            let text = format!(
                "{untracked} cgroups, processes or commands are beyond the job's share, and are not measured. Kills are still reported."
            );
            event.message = render::about(&event, &text).into();
        }
        self.events.push(event);
    }

    /// Whether nothing has gone unseen in a cgroup since it was made.
    pub(super) fn is_complete(&self, key: Key) -> bool {
        let made = self.tree.cgroups.get(&key).and_then(|cgroup| cgroup.made);
        made.zip(self.tree.job(key))
            .is_some_and(|(made, job)| made >= self.lost_at.max(job.unseen_at))
    }
}
