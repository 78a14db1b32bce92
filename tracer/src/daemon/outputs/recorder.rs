//! Keeps the store written, through a full disk or damage, on a thread of its own.

use std::{
    fs::DirBuilder,
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::unistd::{AccessFlags, access};
use oomtrace_core::event::{Action, Event};

use crate::{
    daemon::outputs::queue::Queue,
    history::{
        query::UserHistory,
        store::{self, Bounds, Store},
    },
};

const RETRY: Duration = Duration::from_secs(1);
/// After each transaction, so that a storm of events makes few of them.
const REST: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Recorder {
    pub path: PathBuf,
    /// An event leaves it only once it is in the store, so the two together lack nothing.
    pub queue: Queue,
}

impl Recorder {
    /// A store that cannot be written yet is no error: events wait for it.
    pub fn start(dir: &Path, bounds: Bounds) -> Result<Self> {
        let path = dir.join("history.db");
        if let Err(error) = make_dir(dir)
            && !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::ReadOnlyFilesystem)
        {
            let dir = dir.display();
            return Err(error)
                .context(format!("cannot make {dir} (--state-dir sets another folder)"));
        }
        let mut writer =
            Writer { path: path.clone(), bounds, store: None, start: None, failing: false };
        writer.attempt(|_| Ok(()));
        Ok(Self { path, queue: Queue::spawn("history", |queue| writer.run(queue))? })
    }

    /// All that is recorded so far, and the snapshots, as `uid` may see it.
    pub fn for_user(&self, uid: u32, snapshots: Vec<Arc<Event>>) -> UserHistory {
        UserHistory::new(self.path.clone(), self.queue.waiting(), uid, snapshots)
    }
}

fn make_dir(dir: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

struct Writer {
    path: PathBuf,
    bounds: Bounds,
    store: Option<Store>,
    /// This run's `tracer_start`, once it is stored.
    start: Option<Arc<Event>>,
    failing: bool,
}

impl Writer {
    fn run(mut self, queue: &Queue) {
        self.attempt(Store::check);
        let bounds = self.bounds;
        while let Some(batch) = queue.peek() {
            if !self.attempt(|store| store.append(&batch, bounds, Timestamp::now())) {
                thread::sleep(RETRY);
                continue;
            }
            if let Some(start) = batch.iter().find(|event| event.action() == Action::TracerStart) {
                self.start = Some(start.clone());
            }
            queue.done(&batch);
            if queue.waiting_count() == 0 {
                thread::sleep(REST);
            }
        }
        if let Some(store) = self.store {
            store.close();
        }
    }

    /// Returns whether `work` was done, on a new store if the old one turns out to be damaged.
    fn attempt(&mut self, work: impl Fn(&Store) -> Result<()>) -> bool {
        let outcome = self.open().and_then(&work).or_else(|error| match store::is_damage(&error) {
            true => self.replace(&error).and_then(&work),
            false => Err(error),
        });
        let path = self.path.display();
        match (&outcome, self.failing) {
            (Err(error), false) => log::warn!(
                "cannot write {path}: {error:#}; events wait in memory, so {}",
                self.remedy(error)
            ),
            (Ok(()), true) => log::warn!("{path} can be written again"),
            _ => {}
        }
        self.failing = outcome.is_err();
        // SQLite opens a file that it cannot write for reading, and never tries again.
        self.store.take_if(|_| outcome.as_ref().is_err_and(store::is_read_only));
        outcome.is_ok()
    }

    /// SQLite gives one error for a file that it cannot make, whatever the reason.
    fn remedy(&self, error: &anyhow::Error) -> &'static str {
        let nearest = self.path.ancestors().find(|path| path.exists()).unwrap_or(".".as_ref());
        if store::is_read_only(error) || access(nearest, AccessFlags::W_OK).is_err() {
            "make it writable, or choose another --state-dir"
        } else {
            "make room or lower --store-size"
        }
    }

    fn open(&mut self) -> Result<&Store> {
        let store = match self.store.take() {
            Some(store) => store,
            None => {
                self.path.parent().map(make_dir).transpose()?;
                Store::open(&self.path)?
            }
        };
        Ok(self.store.insert(store))
    }

    fn replace(&mut self, damage: &anyhow::Error) -> Result<&Store> {
        self.store = None;
        let aside = store::set_aside(&self.path)?;
        let (path, aside) = (self.path.display(), aside.display());
        log::warn!(
            "{path} is damaged or unusable ({damage}): set it aside as {aside} and began a new history"
        );
        // The new history vouches only for the time from now on.
        let now = Timestamp::now();
        let start = self
            .start
            .as_ref()
            .map(|start| Arc::new(Event { timestamp: now, ..Event::clone(start) }));
        let bounds = self.bounds;
        let store = self.open()?;
        store.append(start.as_slice(), bounds, now)?;
        Ok(store)
    }
}
