//! Decides which events answer a question, and for whom.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use oomtrace_core::event::{Action, Event, JobRef, Text};

use super::{ROOT, redact::redact, store::Store};

const RECENT_KILLS: u32 = 200;

/// The node's history as one user may see it. Its methods read the disk.
pub struct UserHistory {
    uid: u32,
    path: PathBuf,
    /// What may not be in the store: events that wait to be written, and snapshots.
    fresh: Vec<Arc<Event>>,
    fresh_numbers: HashSet<u64>,
}

impl UserHistory {
    /// `waiting` are the events that may not be in the store at `path` yet.
    pub fn new(
        path: PathBuf,
        waiting: Vec<Arc<Event>>,
        uid: u32,
        snapshots: Vec<Arc<Event>>,
    ) -> Self {
        let mut fresh = waiting;
        let fresh_numbers = fresh.iter().map(|event| event.event.sequence).collect();
        fresh.extend(snapshots);
        Self { uid, path, fresh, fresh_numbers }
    }

    pub fn job(&self, job: &JobRef, send: impl FnMut(Event) -> Result<()>) -> Result<()> {
        self.reading(|store| self.send_jobs(store, self.job_ids(store, job)?, send))
    }

    /// The job with this id in its cgroup's name, without the rest of its array.
    pub fn one_job(&self, id: u32, send: impl FnMut(Event) -> Result<()>) -> Result<()> {
        self.reading(|store| self.send_jobs(store, [id].into(), send))
    }

    fn send_jobs(
        &self,
        store: &Store,
        ids: BTreeSet<u32>,
        mut send: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let mut span: Option<(Timestamp, Timestamp)> = None;
        for id in ids {
            let of_job = |event: &Event| event.job_id() == Some(id) && !event.is_about_tracer();
            // Until one of its tasks has run, a job's events do not say whose it is.
            let mut owners = store.owners(id)?;
            owners.extend(self.fresh.iter().filter(|e| of_job(e)).filter_map(|e| e.uid()));
            let only_owner = !owners.is_empty() && owners.iter().all(|&owner| owner == self.uid);
            for event in self.joined(store.job(id)?, of_job) {
                let event = event?;
                if self.owns(&event) || (only_owner && event.user.is_none()) {
                    let (start, end) =
                        (event.event.start.unwrap_or(event.timestamp), event.timestamp);
                    span = Some(span.map_or((start, end), |(a, b)| (a.min(start), b.max(end))));
                    send(redact(event, self.uid))?;
                }
            }
        }
        let Some((from, to)) = span else { return Ok(()) };
        // A loss that names a job and no owner may be anyone's.
        let is_public = |event: &Event| event.user.is_none() && !event.in_a_job();
        let bears =
            |event: &Event| event.is_about_tracer() && (is_public(event) || self.owns(event));
        for event in self.joined(store.watching(from, to, self.only())?.into_iter().map(Ok), bears)
        {
            let event = event?;
            if bears(&event) && event.event.end.is_none_or(|end| end >= from) {
                send(event)?;
            }
        }
        Ok(())
    }

    pub fn recent_kills(&self, mut send: impl FnMut(Event) -> Result<()>) -> Result<()> {
        self.reading(|store| {
            let stored = store.kills(self.only(), RECENT_KILLS)?;
            self.joined(stored, |event| event.action() == Action::OomKill && self.owns(event))
                .try_for_each(|kill| send(redact(kill?, self.uid)))
        })
    }

    pub fn like(
        &self,
        owner: u32,
        name: &Text,
        mut send: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let is_like = |event: &Event| {
            let is_named =
                event.slurm.as_ref().is_some_and(|it| it.job_name.as_ref() == Some(name));
            is_named && event.uid() == Some(owner)
        };
        if self.only().is_some_and(|uid| uid != owner) {
            return Ok(());
        }
        self.reading(|store| {
            self.joined(store.like(owner, name)?, is_like)
                .try_for_each(|it| send(redact(it?, self.uid)))
        })
    }

    /// The ids, as cgroups carry them, of the user's jobs that may go by this name.
    fn job_ids(&self, store: &Store, job: &JobRef) -> Result<BTreeSet<u32>> {
        let stored = store.samples(job.id)?;
        let samples = stored.iter().chain(self.fresh.iter().map(|event| &**event));
        let named = samples.filter(|event| job.may_match(event) && self.owns(event));
        Ok(named.filter_map(Event::job_id).collect())
    }

    /// The one user whose events may be seen. Root may see all.
    fn only(&self) -> Option<u32> {
        (self.uid != ROOT).then_some(self.uid)
    }

    fn owns(&self, event: &Event) -> bool {
        self.uid == ROOT || event.uid() == Some(self.uid)
    }

    /// The stored events and then the fresh ones that are `wanted`, each once.
    fn joined(
        &self,
        stored: impl Iterator<Item = Result<Event>>,
        wanted: impl Fn(&Event) -> bool,
    ) -> impl Iterator<Item = Result<Event>> {
        let is_fresh = |event: &Event| {
            self.fresh_numbers.contains(&event.event.sequence) && event.agent == self.fresh[0].agent
        };
        let fresh = self.fresh.iter().filter(move |event| wanted(event));
        stored
            .filter(move |event| !event.as_ref().is_ok_and(is_fresh))
            .chain(fresh.map(|event| Ok(Event::clone(event))))
    }

    fn reading(&self, read: impl FnOnce(&Store) -> Result<()>) -> Result<()> {
        Store::read(&self.path).and_then(|store| read(&store)).map_err(|error| {
            let path = self.path.display();
            anyhow!("the daemon cannot answer from {path}: {error}; an admin should restart it")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::{BOUNDS, at, event, kill};

    struct Stored(tempfile::TempDir, Vec<Arc<Event>>);

    impl Stored {
        /// All but the last event are stored, and the last two are still queued.
        fn with(events: impl IntoIterator<Item = Event>) -> Self {
            let dir = tempfile::tempdir().unwrap();

            let number = |(mut event, sequence): (Event, u64)| {
                event.event.sequence = sequence;
                Arc::new(event)
            };
            let events: Vec<_> = events.into_iter().zip(1..).map(number).collect();
            let store = Store::open(&dir.path().join("history.db")).unwrap();
            store.append(&events[..events.len() - 1], BOUNDS, at(0)).unwrap();
            Self(dir, events[events.len() - 2..].into())
        }

        /// The places of the answer's events among those given, from 1.
        fn ask(&self, uid: u32, job: &str) -> Vec<u64> {
            let (view, mut answer) = (
                UserHistory::new(self.0.path().join("history.db"), self.1.clone(), uid, Vec::new()),
                Vec::new(),
            );
            let note = |event: Event| {
                answer.push(event.event.sequence);
                Ok(())
            };
            match job {
                "kills" => view.recent_kills(note).unwrap(),
                _ => view.job(&job.parse().unwrap(), note).unwrap(),
            }
            answer.sort();
            answer
        }
    }

    fn tracer(action: Action, second: i64) -> Event {
        Event::new(action, at(second))
    }

    fn element(job: u32, uid: u32, index: u32) -> Event {
        let mut event = event(Action::JobEnd, job, uid, 5);
        let slurm = event.slurm.as_mut().unwrap();
        (slurm.array_job_id, slurm.array_task_id) = (Some(10), Some(index));
        event
    }

    fn ownerless(job: u32) -> Event {
        Event { user: None, ..event(Action::StepEnd, job, 0, 5) }
    }

    #[test]
    fn another_users_job_answers_as_an_unknown_one_does() {
        let node =
            Stored::with([tracer(Action::TracerStart, 0), kill(7, 1000, 1), kill(7, 1000, 2)]);
        assert_eq!(node.ask(1000, "7"), [1, 2, 3]);
        assert_eq!(node.ask(ROOT, "7"), [1, 2, 3]);
        assert!(node.ask(1001, "7").is_empty() && node.ask(1001, "8").is_empty());
    }

    #[test]
    fn recent_kills_are_the_callers_own() {
        let node =
            Stored::with([kill(7, 1000, 1), kill(8, 1001, 2), kill(9, 1000, 3), kill(6, 1001, 4)]);
        assert_eq!(node.ask(1000, "kills"), [1, 3]);
        assert_eq!(node.ask(ROOT, "kills"), [1, 2, 3, 4]);
    }

    #[test]
    fn events_without_an_owner_go_with_their_job_unless_two_users_have_had_its_id() {
        let node = Stored::with([
            ownerless(7),
            ownerless(8),
            kill(8, 1001, 1),
            kill(8, 1000, 2),
            kill(7, 1000, 3),
        ]);
        assert_eq!(node.ask(1000, "7"), [1, 5]);
        assert_eq!(node.ask(1000, "8"), [4]);
    }

    #[test]
    fn a_false_claim_to_be_part_of_an_array_does_not_show_it() {
        let node = Stored::with([
            element(10, 1000, 1),
            element(11, 1000, 0),
            element(12, 1001, 0),
            ownerless(11),
        ]);
        assert_eq!(node.ask(1000, "10"), [1, 2, 4]);
        assert_eq!(node.ask(1000, "10_0"), [2, 4]);
        assert_eq!(node.ask(1001, "10"), [3]);
    }

    #[test]
    fn a_job_comes_with_the_runs_of_the_tracer_around_it() {
        let starts = [0, 10, 20, 30].map(|second| tracer(Action::TracerStart, second));
        let node = Stored::with(starts.into_iter().chain([kill(7, 1000, 15), kill(8, 1000, 31)]));
        assert_eq!(node.ask(1000, "7"), [2, 3, 5]);
    }
}
