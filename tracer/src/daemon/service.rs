//! The daemon's state, and the one loop that owns it. Nothing here may block.

use std::{pin::pin, sync::Arc, time::Instant};

use anyhow::{Result, anyhow};
use oomtrace_core::event::{Event, Growth, JobIdentity, JobRef, Lost};
use tokio::sync::{mpsc, oneshot};

use super::{
    checkpoints::{self, Checkpoints},
    outputs::{Outputs, stream::LAST_CALL},
    systemd,
};
use crate::{
    history::{ROOT, query::UserHistory},
    host::wait::Ticker,
    trace::Tracer,
};

pub struct Service {
    pub tracer: Tracer,
    pub outputs: Outputs,
    pub checkpoints: Checkpoints,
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
        let checkpoint_due = Ticker::every(checkpoints::PERIOD)?;
        let watchdog = systemd::watchdog().map(|limit| Ticker::every(limit / 3)).transpose()?;
        let outcome = loop {
            tokio::select! {
                            events = self.outputs.stream.next(&mut self.tracer) => match events {
                                Ok(events) => self.outputs.publish(events),
                                Err(error) => break Err(error),
                            },
                            Some(errand) = errands.0.recv() => {
                                self.catch_up();
                                errand(&mut self);
                            }
                            () = self.outputs.history.queue.caught_up() => self.state_history_losses(),
            _ = checkpoint_due.tick() => self.checkpoints.save(&mut self.tracer),
            Some(_) = async { Some(watchdog.as_ref()?.tick().await) } => systemd::notify("WATCHDOG=1"),
                            _ = &mut until => break Ok(()),
                        }
        };
        self.stop().await;
        outcome
    }

    fn catch_up(&mut self) {
        self.outputs.publish(self.tracer.drain());
    }

    fn state_history_losses(&mut self) {
        self.catch_up();
        for mut loss in self.outputs.history.queue.take_losses() {
            let Lost { kills, records } = loss.lost.unwrap_or_default();
            loss.message = format!(
                "The node's history had no room for {kills} kills and {records} other events"
            )
            .into();
            self.outputs.record(&Arc::new(self.tracer.stamp(loss)));
        }
    }

    async fn stop(mut self) {
        self.checkpoints.flush().await;
        self.state_history_losses();
        self.outputs.stream.state_losses(&mut self.tracer);
        self.checkpoints.save(&mut self.tracer);
        self.outputs.publish(self.tracer.stop());
        self.checkpoints.flush().await;
        // In reverse, because the export reads the history.
        for (name, queue) in self.outputs.queues().into_iter().rev() {
            match queue.close(Instant::now() + LAST_CALL) {
                0 => {}
                left => log::warn!("the {name} is blocked: up to {left} events did not reach it"),
            }
        }
    }

    /// Of the running jobs that `uid` may see and that may go by this name.
    pub fn snapshots(&mut self, uid: u32, job: &JobRef) -> Vec<Arc<Event>> {
        let may_see = |job: &Event| uid == ROOT || job.uid().is_none_or(|owner| owner == uid);
        let snapshots = self.tracer.snapshot(|it| job.may_match(it) && may_see(it));
        snapshots.into_iter().map(Arc::new).collect()
    }

    /// Of the running job with this id, if `uid` may see it.
    pub fn growth(&self, uid: u32, id: u32) -> Option<Growth> {
        let is_asked =
            |job: &JobIdentity| job.id() == Some(id) && (uid == ROOT || job.owner == Some(uid));
        self.tracer.growing().find_map(|(job, growth)| is_asked(job).then_some(growth))
    }

    /// The history up to now and the snapshots, as `uid` may see them.
    pub fn history(&mut self, uid: u32, snapshots: Vec<Arc<Event>>) -> UserHistory {
        // The job may have ended, or lost a process, while it was being read.
        self.catch_up();
        self.outputs.history.for_user(uid, snapshots)
    }

    pub fn metrics(&mut self) -> String {
        self.outputs.counters.page(&self.tracer.snapshot(|_| true), &self.outputs.queues())
    }
}
