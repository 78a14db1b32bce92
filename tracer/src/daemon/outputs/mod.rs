//! Where events go. Every output that can block has a thread behind a bounded queue.

pub mod counters;
pub mod export;
pub mod notices;
pub mod on_kill;
pub mod queue;
pub mod recorder;
pub mod stream;

use std::sync::Arc;

use oomtrace_core::event::{Action, Event};

use self::{
    counters::Counters, notices::Notices, queue::Queue, recorder::Recorder, stream::Stream,
};

pub struct Outputs {
    pub stream: Stream,
    pub history: Recorder,
    pub export: Option<Queue>,
    pub on_kill: Option<Queue>,
    pub notices: Notices,
    pub counters: Counters,
}

impl Outputs {
    pub fn publish(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events.into_iter().map(Arc::new) {
            self.record(&event);
            self.notices.note(&event);
            self.counters.note(&event);
            if let Some(export) = self.export.as_ref().filter(|_| export::is_due(&event)) {
                export.push(&event);
            }
            if let Some(on_kill) =
                self.on_kill.as_ref().filter(|_| event.action() == Action::OomKill)
            {
                on_kill.push(&event);
            }
        }
    }

    pub fn record(&self, event: &Arc<Event>) {
        self.stream.send(event.clone());
        self.history.queue.push(event);
    }

    pub fn queues(&self) -> Vec<(&'static str, &Queue)> {
        let mut queues = vec![("stream", &self.stream.0), ("history", &self.history.queue)];
        queues.extend(self.export.iter().map(|queue| ("export", queue)));
        queues.extend(self.on_kill.iter().map(|queue| ("on_kill", queue)));
        queues
    }
}
