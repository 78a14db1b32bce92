//! Keeps the export folder written, on a thread that a dead file system may hold up.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use oomtrace_core::event::{Action, Event};

use super::{queue::Queue, recorder::Recorder};
use crate::history::export::{open_top, write_job};

/// After each round, so that a job with many kills is not rewritten for each.
const REST: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

/// Whether the event calls for its job's file to be written.
pub fn is_due(event: &Event) -> bool {
    matches!(event.action(), Action::OomKill | Action::JobEnd) && event.job_id().is_some()
}

pub fn start(dir: PathBuf, history: Recorder) -> Result<Queue> {
    Queue::spawn("export", move |queue| {
        let mut failing = false;
        while let Some(batch) = queue.peek() {
            match open_top(&dir) {
                Ok(top) => {
                    export(&top, &dir, &history, &batch);
                    queue.done(&batch);
                    failing = false;
                }
                Err(error) if !failing => {
                    log::warn!("cannot export to {}: {error:#}; will keep trying", dir.display());
                    failing = true;
                }
                Err(_) => {}
            }
            thread::sleep(if failing { RETRY } else { REST });
        }
    })
}

fn export(top: &File, dir: &Path, history: &Recorder, due: &[Arc<Event>]) {
    let jobs = due.iter().filter_map(|event| Some(((event.job_id()?, event.uid()?), event)));
    for ((id, uid), event) in jobs.collect::<BTreeMap<_, _>>() {
        if let Err(error) =
            write_job(top, &history.for_user(uid, Vec::new()), id, uid, &event.host.name)
        {
            log::warn!("cannot export job {id} to {}/{uid}: {error:#}", dir.display());
        }
    }
}
