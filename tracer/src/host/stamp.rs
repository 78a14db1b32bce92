//! Puts events in their envelope.

use oomtrace_core::{
    event::{Agent, Event, Host, SCHEMA},
    render,
};

const ECS_VERSION: &str = "8.11.0";

/// One numbered run of events.
pub struct Stamper {
    host: Host,
    agent: Agent,
    sequence: u64,
}

impl Stamper {
    pub fn new(host: Host) -> Self {
        let agent = Agent { ephemeral_id: uuid::Uuid::new_v4().to_string().into() };
        Self { host, agent, sequence: 0 }
    }

    /// Numbers the event, words its message unless it has one, and makes it fit a log line.
    pub fn stamp(&mut self, mut event: Event) -> Event {
        self.sequence += 1;
        event.event.sequence = self.sequence;
        event.host = self.host.clone();
        event.agent = self.agent.clone();
        event.ecs.version = ECS_VERSION.into();
        event.oomtrace.schema = SCHEMA;
        if event.message.is_empty() {
            event.message = render::message(&event);
        }
        event.fit();
        event
    }
}
