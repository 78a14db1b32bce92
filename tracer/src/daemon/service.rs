//! The daemon's state, and the one loop that owns it. Nothing here may block.

use std::{pin::pin, sync::Arc, time::Instant};

use anyhow::{Result, anyhow};
use oomtrace_core::event::{Event, JobRef};
use tokio::sync::{mpsc, oneshot};

use super::outputs::{Outputs, stream::LAST_CALL};
use crate::{
    history::{ROOT, query::UserHistory},
    trace::Tracer,
};

pub struct Service {
    pub tracer: Tracer,
    pub outputs: Outputs,
}

type Errand = Box<dyn FnOnce(&mut Service) + Send>;

/// How other tasks reach the loop.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Errand>);

pub struct Errands(mpsc::Receiver<Errand>);

impl Handle {
    pub fn new() -> (Self, Errands) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), Errands(receiver))
    }

    /// Runs `errand` on the loop, once all that has happened so far is published. So a job that
    /// asks about a kill straight after it cannot be ahead of the daemon.
    pub async fn with<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Service) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        _ = self.0.send(Box::new(|service| _ = reply.send(errand(service)))).await;
        outcome.await.map_err(|_| anyhow!("the daemon is stopping"))
    }
}

impl Service {
    pub async fn run(mut self, mut errands: Errands, until: impl Future) -> Result<()> {
        let mut until = pin!(until);
        let outcome = loop {
            tokio::select! {
                events = self.tracer.next() => match events {
                    Ok(events) => self.outputs.publish(events),
                    Err(error) => break Err(error),
                },
                Some(errand) = errands.0.recv() => {
                    self.catch_up();
                    errand(&mut self);
                }
                loss = self.outputs.stream.0.loss() => self.state_stream_loss(loss),
                loss = self.outputs.history.queue.loss() => self.state_history_loss(loss),
                _ = &mut until => break Ok(()),
            }
        };
        self.stop();
        outcome
    }

    fn catch_up(&mut self) {
        self.outputs.publish(self.tracer.drain());
    }

    /// The history has what the stream lost, so it is not told.
    fn state_stream_loss(&mut self, loss: Event) {
        self.catch_up();
        self.outputs.stream.send(self.tracer.stamp(loss));
    }

    fn state_history_loss(&mut self, mut loss: Event) {
        self.catch_up();
        let lost = loss.lost.unwrap_or_default();
        let (kills, records) = (lost.kills, lost.records);
        loss.message =
            format!("The node's history had no room for {kills} kills and {records} other events")
                .into();
        self.outputs.record(&Arc::new(self.tracer.stamp(loss)));
    }

    fn stop(mut self) {
        if let Some(loss) = self.outputs.history.queue.take_loss() {
            self.state_history_loss(loss);
        }
        if let Some(loss) = self.outputs.stream.0.take_loss() {
            self.state_stream_loss(loss);
        }
        self.outputs.publish(self.tracer.stop());
        // In reverse, because the export reads the history.
        for (name, queue) in self.outputs.queues().into_iter().rev() {
            match queue.close(Instant::now() + LAST_CALL) {
                0 => {}
                left => log::warn!("the {name} is blocked: up to {left} events did not reach it"),
            }
        }
    }

    /// The history as `uid` may see it, with snapshots of the job if that is `running`.
    pub fn history(&mut self, uid: u32, running: Option<&JobRef>) -> UserHistory {
        let may_see = |job: &Event| uid == ROOT || job.uid().is_none_or(|owner| owner == uid);
        let snapshots =
            running.map(|job| self.tracer.snapshot(|it| job.matches(it) && may_see(it)));
        // The job may have ended, or lost a process, while it was being read.
        self.catch_up();
        self.outputs.history.for_user(uid, snapshots.unwrap_or_default())
    }

    pub fn metrics(&mut self) -> String {
        self.outputs.counters.page(&self.tracer.snapshot(|_| true), &self.outputs.queues())
    }
}
