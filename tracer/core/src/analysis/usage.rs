//! What running jobs use now, and how near each is to a limit.

use crate::event::{Event, Text};

/// A job, step, task or process.
pub struct Row {
    /// What identifies it from one refresh to the next.
    pub key: String,
    pub depth: usize,
    /// A process does not open.
    pub open: Option<bool>,
    pub snapshot: Box<Event>,
    /// One of its parts that is nearer to a limit than it is itself.
    pub nearer: Option<Box<Event>>,
    pub user: Option<Text>,
}

impl Row {
    pub fn new(key: String, depth: usize, snapshot: Event) -> Self {
        Self { key, depth, open: None, snapshot: snapshot.into(), nearer: None, user: None }
    }

    /// The share of its limit that is used, and 0 with no limit.
    pub fn nearness(&self) -> f64 {
        let event = self.nearer.as_ref().unwrap_or(&self.snapshot);
        event.limit().map_or(0.0, |limit| event.used().unwrap_or(0) as f64 / limit.max(1) as f64)
    }

    pub fn used(&self) -> u64 {
        self.snapshot.used().unwrap_or(0)
    }
}

/// What is left of a job's or step's limit, leaving aside the limits above it.
pub(crate) fn left(level: &Event) -> Option<u64> {
    Some(level.limit()?.saturating_sub(level.used().unwrap_or(0)))
}

/// The job or step with the least left. Of equals it is the first, which is the outermost, since
/// the others only inherit its limit.
pub(crate) fn binding(levels: &[Event]) -> Option<&Event> {
    let limited = levels.iter().filter(|level| level.task().is_none() && left(level).is_some());
    limited.min_by_key(|level| left(level))
}

/// How much more a step can take before its own limit or its job's is full.
pub(crate) fn headroom(job: &Event, step: &Event) -> Option<u64> {
    [job, step].into_iter().filter_map(left).min()
}
