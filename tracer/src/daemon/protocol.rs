//! What passes over the socket: one line of JSON in, then lines of JSON out.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::{Duration, Instant},
};

use oomtrace_core::event::{Event, Growth, JobRef, Text};
use serde::{Deserialize, Serialize};

pub const RUN_DIR: &str = "/run/oomtrace";
pub const SOCKET: &str = "/run/oomtrace/socket";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Every step of the job, a `snapshot` of what still runs, and the tracer's own events that
    /// bear on the job's time. An unknown job and another user's both give nothing.
    Job(JobRef),
    /// The latest kills and ends of this user's jobs of this name. Another user's gives nothing.
    Like { owner: u32, name: Text },

    /// The caller's latest kills, or for root everyone's.
    RecentKills,
}

/// The step in which a task has just ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub job_id: Option<u32>,
    pub sluid: Option<Text>,
    pub step: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Events(Query),
    /// The explanation of the kills that the job has not been told of.
    Epilog(Step),
    /// The steady growth of the running job with this id.
    Growth(u32),
}

/// An answer is whole only if it closes with `End`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Event(Box<Event>),
    Text(String),
    Growth(Growth),
    Error(String),
    /// The caller's earlier requests are still being answered.
    Wait,
    End,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has no map whose keys could fail");
    line.push(b'\n');
    line
}

/// A connection with one deadline for all that is done with it.
pub struct Timed {
    stream: UnixStream,
    deadline: Instant,
}

impl Timed {
    pub fn new(stream: UnixStream, deadline: Instant) -> Self {
        Self { stream, deadline }
    }

    pub fn extend_to(&mut self, deadline: Instant) {
        self.deadline = deadline;
    }

    fn within<T>(&self, io: impl FnOnce(&UnixStream, Duration) -> io::Result<T>) -> io::Result<T> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(ErrorKind::TimedOut.into()),
            left => io(&self.stream, left).map_err(name_timeout),
        }
    }
}

/// A socket reports that its time is up as `EAGAIN`.
pub fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.within(|mut stream, left| stream.set_read_timeout(Some(left)).and(stream.read(buffer)))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.within(|mut stream, left| {
            stream.set_write_timeout(Some(left)).and(stream.write(bytes))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
