//! Keeps the running jobs' figures in a file, for the daemon that comes next.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{BufWriter, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use oomtrace_core::{
    analysis::Tier,
    event::{Event, Text},
};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::outputs::{recorder::Recorder, stream::LAST_CALL};
use crate::{
    history::store::Store,
    trace::{Checkpoint, Tracer},
};

pub const PERIOD: Duration = Duration::from_secs(30);

pub struct Checkpoints {
    path: PathBuf,
    /// The disk may hang, so the loop does not wait for it.
    writing: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join("running.json"), writing: None }
    }

    /// Without what the last daemon saw end after it had written this.
    pub fn load(&self, history: &Recorder) -> Checkpoint {
        let load = || -> Result<_> {
            let mut checkpoint: Checkpoint = match fs::read(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Ok(Checkpoint::default());
                }
                text => serde_json::from_slice(&text?)?,
            };
            let store = Store::read(&history.path)?;
            let mut ended = HashSet::new();
            for id in checkpoint.job_ids() {
                let ends = store.job(id)?.flatten().filter(|event| Tier::of(event).is_some());
                ended.extend(
                    ends.filter(|end| end.timestamp > checkpoint.taken()).map(|end| place(&end)),
                );
            }
            checkpoint.forget(|snapshot| ended.contains(&place(snapshot)));
            Ok(checkpoint)
        };
        load().unwrap_or_else(|error| {
            log::warn!(
                "running jobs are measured from now on: cannot use {}: {error:#}",
                self.path.display()
            );
            Checkpoint::default()
        })
    }

    /// Does nothing while the last one is still being written.
    pub fn save(&mut self, tracer: &mut Tracer) {
        if self.writing.as_ref().is_some_and(|writing| !writing.is_finished()) {
            return;
        }
        let (checkpoint, path) = (tracer.checkpoint(), self.path.clone());
        self.writing = Some(spawn_blocking(move || {
            // The history, which is beside it, warns of a disk that cannot be written.
            if let Err(error) = checkpoint.and_then(|checkpoint| write(&path, &checkpoint)) {
                log::debug!("cannot write {}: {error:#}", path.display());
            }
        }));
    }

    /// Waits for the last one to be written, but not for long.
    pub async fn flush(&mut self) {
        if let Some(writing) = &mut self.writing
            && timeout(LAST_CALL, writing).await.is_ok()
        {
            self.writing = None;
        }
    }
}

fn place(event: &Event) -> Option<(Option<Text>, Option<Text>, Option<u32>)> {
    event.slurm.clone().map(|slurm| (slurm.cgroup_id, slurm.step, slurm.task))
}

fn write(path: &Path, checkpoint: &Checkpoint) -> Result<()> {
    if checkpoint.is_empty() {
        _ = fs::remove_file(path);
        return Ok(());
    }
    let draft = path.with_extension("new");
    let mut file = BufWriter::new(
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?,
    );
    serde_json::to_writer(&mut file, checkpoint)?;
    file.flush()?;
    Ok(fs::rename(draft, path)?)
}
