//! Hands events from the tracer's loop to a thread that may block, in bounded memory.
//!
//! Kills have room of their own, so routine events cannot crowd them out. What does not fit is
//! counted, and becomes an `events_lost` once the thread has caught up.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oomtrace_core::event::{Action, Event, Lost};
use tokio::sync::Notify;

/// Enough for every task of a full node to end at once.
const ROUTINE_ROOM: usize = 8192;
const VITAL_ROOM: usize = 4096;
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
    gap: Option<Dropped>,
    lost: Lost,
    closed: bool,
    finished: bool,
}

struct Dropped {
    start: Timestamp,
    end: Timestamp,
    lost_before: Lost,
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
        let has_room = match is_vital(event) {
            true => state.vital < VITAL_ROOM,
            false => state.events.len() - state.vital < ROUTINE_ROOM,
        };
        if state.finished {
            return;
        } else if !has_room {
            return state.lose(event);
        }
        state.vital += usize::from(is_vital(event));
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
        state.vital -= batch.iter().filter(|event| is_vital(event)).count();
        if state.gap.is_some() && state.events.len() <= BATCH {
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

    /// Waits until the thread has caught up after a loss, and returns [`Self::take_loss`].
    pub async fn loss(&self) -> Event {
        loop {
            self.0.caught_up.notified().await;
            if let Some(event) = self.take_loss() {
                return event;
            }
        }
    }

    /// An `events_lost`, not yet stamped, for what was dropped since the last one.
    pub fn take_loss(&self) -> Option<Event> {
        let mut state = self.state();
        let Dropped { start, end, lost_before } = state.gap.take()?;
        let mut event = Event::new(Action::EventsLost, Timestamp::now());
        (event.event.start, event.event.end) = (Some(start), Some(end));
        event.lost = Some(Lost {
            records: state.lost.records - lost_before.records,
            kills: state.lost.kills - lost_before.kills,
        });
        Some(event)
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
        let (time, lost_before) = (event.timestamp, self.lost);
        let gap = self.gap.get_or_insert(Dropped { start: time, end: time, lost_before });
        (gap.start, gap.end) = (gap.start.min(time), gap.end.max(time));
        match event.action() {
            Action::OomKill => self.lost.kills += 1,
            _ => self.lost.records += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &Queue, action: Action, count: usize) {
        for second in 0..count {
            let time = Timestamp::from_second(second as i64).unwrap();
            queue.push(&Arc::new(Event::new(action, time)));
        }
    }

    #[test]
    fn routine_events_cannot_crowd_out_a_kill() {
        let queue = Queue::default();
        push(&queue, Action::ProcessExit, ROUTINE_ROOM + 7);
        push(&queue, Action::OomKill, 1);
        assert_eq!(queue.waiting().last().unwrap().action(), Action::OomKill);
        assert_eq!(queue.lost(), Lost { records: 7, kills: 0 });
    }

    #[tokio::test]
    async fn a_loss_is_stated_once_when_the_way_clears() {
        let queue = Queue::default();
        push(&queue, Action::OomKill, VITAL_ROOM + 3);
        while !queue.waiting().is_empty() {
            queue.done(&queue.peek().unwrap());
        }
        let Event { lost, event, .. } = queue.loss().await;
        assert_eq!(lost, Some(Lost { records: 0, kills: 3 }));
        assert_eq!(event.end.unwrap().as_second() - event.start.unwrap().as_second(), 2);
        assert_eq!(queue.take_loss(), None);
    }
}
