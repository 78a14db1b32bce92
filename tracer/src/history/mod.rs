//! Where events rest and are found again: the store, the export folder, and logs of every kind.

pub mod export;
mod input;
pub mod job_output;
pub mod kernel_log;
pub mod logs;
pub mod query;
mod redact;
pub mod store;
#[cfg(test)]
pub mod testing;

use std::path::Path;

use oomtrace_core::event::{Event, Text};

pub const ROOT: u32 = 0;

/// Events that were read from files.
#[derive(Debug, Default)]
pub struct Found {
    pub events: Vec<Event>,
    /// The files that may have held more.
    pub unread: Vec<Text>,
}

impl Found {
    fn could_not_read(&mut self, path: &Path) {
        self.unread.push(path.as_os_str().as_encoded_bytes().into());
    }
}
