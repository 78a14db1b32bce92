//! Hands events from the tracer's loop to a thread that may block, in bounded memory.
//!
//! Kills have room of their own, so routine events cannot crowd them out. A user may hold as many
//! places as are free, so there is always room for another. What does not fit is counted, and
//! becomes an `events_lost` of that user's once the thread has caught up.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oomtrace_core::event::{Action, Event, Lost};
use tokio::sync::Notify;

/// Half of it is enough for every task of a full node to end at once.
const ROUTINE_ROOM: usize = 16_384;
const VITAL_ROOM: usize = 12_288;
const BATCH: usize = 512;

#[derive(Clone, Default)]
pub struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    caught_up: Notify,
}

#[derive(Default)]
struct State {
    events: VecDeque<Arc<Event>>,
    vital: usize,
    /// The places that each user holds, for vital events and for others.
    held: HashMap<(Option<u32>, bool), usize>,
    dropped: BTreeMap<Option<u32>, Dropped>,
    lost: Lost,
    closed: bool,
    finished: bool,
}

struct Dropped {
    start: Timestamp,
    end: Timestamp,
    lost: Lost,
}

fn is_vital(event: &Event) -> bool {
    event.action() == Action::OomKill || event.is_about_tracer()
}

impl Queue {
    /// Runs `work` on a thread of its own. It calls [`Self::peek`] and [`Self::done`] in turn.
    pub fn spawn(name: &str, work: impl FnOnce(&Self) + Send + 'static) -> Result<Self> {
        let queue = Self::default();
        let theirs = queue.clone();
        thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                work(&theirs);
                theirs.state().finished = true;
                theirs.0.changed.notify_all();
            })
            .with_context(|| format!("cannot start the {name} thread"))?;
        Ok(queue)
    }

    /// Never waits for the thread.
    pub fn push(&self, event: &Arc<Event>) {
        let mut state = self.state();
        let holder = (event.uid(), is_vital(event));
        let free = match is_vital(event) {
            true => VITAL_ROOM - state.vital,
            false => ROUTINE_ROOM - (state.events.len() - state.vital),
        };
        let has_room = state.held.get(&holder).copied().unwrap_or(0) < free;
        if state.finished {
            return;
        } else if !has_room {
            return state.lose(event);
        }
        state.vital += usize::from(is_vital(event));
        *state.held.entry(holder).or_default() += 1;
        state.events.push_back(event.clone());
        if state.events.len() == 1 {
            drop(state);
            self.0.changed.notify_all();
        }
    }

    /// Waits for the oldest events, which stay queued until they are [`Self::done`].
    /// Returns `None` when the queue is closed and empty.
    pub fn peek(&self) -> Option<Vec<Arc<Event>>> {
        let idle = |state: &mut State| state.events.is_empty() && !state.closed;
        let state = self.0.changed.wait_while(self.state(), idle).expect("no holder panics");
        (!state.events.is_empty()).then(|| state.events.iter().take(BATCH).cloned().collect())
    }

    /// Lets go of what [`Self::peek`] returned.
    pub fn done(&self, batch: &[Arc<Event>]) {
        let mut state = self.state();
        state.events.drain(..batch.len());
        for event in batch {
            state.vital -= usize::from(is_vital(event));
            state.held.entry((event.uid(), is_vital(event))).and_modify(|held| *held -= 1);
        }
        state.held.retain(|_, held| *held > 0);
        if !state.dropped.is_empty() && state.events.len() <= BATCH {
            self.0.caught_up.notify_one();
        }
    }

    /// The events that are not done yet.
    pub fn waiting(&self) -> Vec<Arc<Event>> {
        self.state().events.iter().cloned().collect()
    }

    pub fn waiting_count(&self) -> usize {
        self.state().events.len()
    }

    /// All that was ever dropped.
    pub fn lost(&self) -> Lost {
        self.state().lost
    }

    /// Waits until the thread has caught up after a loss. Call [`Self::take_losses`] next.
    pub async fn caught_up(&self) {
        self.0.caught_up.notified().await;
    }

    /// An `events_lost`, not yet stamped, for each user whose events were dropped since the last.
    pub fn take_losses(&self) -> Vec<Event> {
        let loss = |(uid, Dropped { start, end, lost }): (Option<u32>, _)| {
            let mut event = Event::new(Action::EventsLost, Timestamp::now());
            (event.event.start, event.event.end) = (Some(start), Some(end));
            Event { user: uid.map(Into::into), lost: Some(lost), ..event }
        };
        mem::take(&mut self.state().dropped).into_iter().map(loss).collect()
    }

    /// Gives the thread until `deadline` to finish. Returns how many events it left undone.
    pub fn close(&self, deadline: Instant) -> usize {
        self.state().closed = true;
        self.0.changed.notify_all();
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.0.changed.wait_timeout_while(self.state(), time, |state| !state.finished);
        let (state, _) = waited.expect("no holder panics");
        if state.finished { 0 } else { state.events.len() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no holder panics")
    }
}

impl State {
    fn lose(&mut self, event: &Event) {
        let time = event.timestamp;
        let none = Dropped { start: time, end: time, lost: Lost::default() };
        let dropped = self.dropped.entry(event.uid()).or_insert(none);
        (dropped.start, dropped.end) = (dropped.start.min(time), dropped.end.max(time));
        for lost in [&mut dropped.lost, &mut self.lost] {
            match event.action() {
                Action::OomKill => lost.kills += 1,
                _ => lost.records += 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::event;

    fn push(queue: &Queue, action: Action, uid: u32, count: usize) {
        (0..count).for_each(|second| queue.push(&Arc::new(event(action, 1, uid, second as i64))));
    }

    #[test]
    fn a_flood_crowds_out_neither_a_kill_nor_another_user() {
        let queue = Queue::default();
        push(&queue, Action::ProcessExit, 1000, ROUTINE_ROOM);
        push(&queue, Action::OomKill, 1000, 1);
        push(&queue, Action::TaskEnd, 1001, 4096);
        assert_eq!(queue.lost(), Lost { records: ROUTINE_ROOM as u64 / 2, kills: 0 });
    }

    #[tokio::test]
    async fn a_loss_is_stated_once_when_the_way_clears_and_names_its_user() {
        let queue = Queue::default();
        push(&queue, Action::OomKill, 1000, VITAL_ROOM / 2 + 3);
        while !queue.waiting().is_empty() {
            queue.done(&queue.peek().unwrap());
        }
        queue.caught_up().await;
        let [loss] = &queue.take_losses()[..] else { panic!("not one loss") };
        assert_eq!((loss.lost, loss.uid()), (Some(Lost { records: 0, kills: 3 }), Some(1000)));
        assert_eq!(loss.event.end.unwrap().as_second() - loss.start().as_second(), 2);
        assert_eq!(queue.take_losses(), []);
    }
}
