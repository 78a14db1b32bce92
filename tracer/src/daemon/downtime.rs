//! Accounts for the time between the last daemon and this one.

use std::collections::HashSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use oomtrace_core::event::{Action, Event};

use super::outputs::recorder::Recorder;
use crate::{
    history::{kernel_log, store::Store},
    trace::Tracer,
};

/// The kernel log's clock drifts from the wall clock, so its kills are told from known ones by pid.
const DRIFT: SignedDuration = SignedDuration::from_mins(10);
/// More than the kernel's log can hold.
const KNOWN_KILLS: u32 = 4096;

pub struct Downtime {
    /// When the last daemon was last heard from, if it did not say that it stopped.
    crash: Option<Timestamp>,
    recover_from: Timestamp,
    known: HashSet<u32>,
}

impl Downtime {
    /// There is none if the history is new, or cannot be read.
    pub fn find(history: &Recorder) -> Option<Self> {
        let found = Store::read(&history.path).and_then(|store| Self::at_end_of(&store));
        found.inspect_err(|error| log::debug!("cannot read the history's end: {error:#}")).ok()?
    }

    fn at_end_of(store: &Store) -> Result<Option<Self>> {
        let Some((first, last)) = store.span()? else { return Ok(None) };
        let stopped = store.last()?.is_some_and(|event| event.action() == Action::TracerStop);
        // The store cuts times to milliseconds, and the gap must not take in the last event.
        let last = Timestamp::now().min(last + SignedDuration::from_millis(1));
        let kills = store.kills(None, KNOWN_KILLS)?.filter_map(Result::ok);
        let recent = kills.take_while(|kill| kill.timestamp >= last - DRIFT * 2);
        let known = recent.filter_map(|kill| victim(&kill)).collect();
        let recover_from = first.max(last - DRIFT);
        Ok(Some(Self { crash: (!stopped).then_some(last), recover_from, known }))
    }

    /// The new tracer's first events, then the gap, then the kills that the kernel logged in it.
    pub fn close(mut self, tracer: &mut Tracer) -> Vec<Event> {
        // The log is read first: the probes see a kill before the kernel logs it.
        let mut logged = kernel_log::of_this_boot().unwrap_or_else(|error| {
            log::warn!("kills from while no daemon ran stay unknown: {error:#}");
            Vec::new()
        });
        logged.retain(|kill| kill.timestamp >= self.recover_from);
        let logged: Vec<_> = logged.into_iter().map(|kill| attribute(kill, tracer)).collect();
        let mut events = tracer.drain();
        self.known.extend(events.iter().filter_map(victim));
        if let Some(crash) = self.crash {
            let end = events.first().map_or_else(Timestamp::now, |start| start.timestamp);
            let mut lost = Event::new(Action::EventsLost, end);
            (lost.event.start, lost.event.end) = (Some(crash), Some(end));
            lost.message = format!("The last daemon ended abruptly, at {crash:.0} or later").into();
            events.push(tracer.stamp(lost));
        }
        let is_new = |kill: &Event| victim(kill).is_some_and(|pid| !self.known.contains(&pid));
        events.extend(logged.into_iter().filter(is_new).map(|kill| tracer.stamp(kill)));
        events
    }
}

fn victim(event: &Event) -> Option<u32> {
    event.process.as_ref().filter(|_| event.action() == Action::OomKill).map(|victim| victim.pid)
}

/// The log has only a cgroup's path. A folder named by SLUID does not show the job's id.
fn attribute(mut kill: Event, tracer: &mut Tracer) -> Event {
    if let Some(slurm) = kill.slurm.as_mut().filter(|slurm| slurm.job_id.is_none()) {
        let same = |job: &Event| job.slurm.as_ref().is_some_and(|job| job.sluid == slurm.sluid);
        slurm.job_id = slurm.sluid.as_ref().and_then(|_| tracer.snapshot(same).first()?.job_id());
    }
    // So that it is worded anew.
    Event { message: Default::default(), ..kill }
}
