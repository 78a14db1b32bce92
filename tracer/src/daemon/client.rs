//! Asks this node's daemon.

use std::{
    fmt,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use oomtrace_core::event::{Event, Growth};

use super::protocol::{Reply, Request, SOCKET, Timed, line, name_timeout};

pub use super::protocol::{Query, Step};

const PATIENCE: Duration = Duration::from_secs(30);

/// No daemon runs on this machine. Test for it with `error.is::<NoDaemon>()`.
#[derive(Debug)]
pub struct NoDaemon;

impl fmt::Display for NoDaemon {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no daemon listens at {SOCKET}: start it with `systemctl start oomtrace`")
    }
}

/// The daemon did not answer in time.
#[derive(Debug)]
pub struct Stuck;

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the daemon at {SOCKET} did not answer in time: see `systemctl status oomtrace`")
    }
}

/// The events that the caller may see, up to this moment. They are not sorted.
pub fn ask(query: &Query) -> Result<Vec<Event>> {
    let replies = exchange(&Request::Events(query.clone()), PATIENCE)?.into_iter();
    Ok(replies
        .filter_map(|reply| if let Reply::Event(e) = reply { Some(*e) } else { None })
        .collect())
}

/// The explanation of the kills that the step has not been told of, if there are any.
pub fn notice(step: Step, patience: Duration) -> Result<Option<String>> {
    Ok(match exchange(&Request::Epilog(step), patience)?.pop() {
        Some(Reply::Text(text)) => Some(text),
        _ => None,
    })
}

/// The steady growth of a running job. None also if no daemon answers within half a second.
pub fn growth(id: u32) -> Option<Growth> {
    match exchange(&Request::Growth(id), Duration::from_millis(500)).ok()?.pop()? {
        Reply::Growth(growth) => Some(growth),
        _ => None,
    }
}

fn exchange(request: &Request, patience: Duration) -> Result<Vec<Reply>> {
    let deadline = Instant::now() + patience;
    let mut daemon = Timed::new(connect(patience).map_err(explain)?, deadline);
    // A daemon that refuses the request hangs up without reading it, and its reason follows.
    _ = daemon.write_all(&line(request));
    let mut replies = Vec::new();
    let (mut daemon, mut text) = (BufReader::with_capacity(64 << 10, daemon), String::new());
    while daemon.read_line(&mut text).map_err(explain)? > 0 {
        match serde_json::from_str(&text)
            .context("cannot read the daemon's answer: restart the daemon if it was upgraded")?
        {
            Reply::End => return Ok(replies),
            Reply::Error(reason) => bail!(reason),
            Reply::Wait => daemon.get_mut().extend_to(Instant::now() + patience),
            reply => replies.push(reply),
        }
        text.clear();
    }
    bail!("the daemon at {SOCKET} hung up before it had answered: try again")
}

/// `connect` blocks while a stuck daemon's backlog is full, unless a timeout is set beforehand.
fn connect(patience: Duration) -> io::Result<UnixStream> {
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    let stream = UnixStream::from(fd);
    stream.set_write_timeout(Some(patience))?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new(SOCKET)?)
        .map_err(|errno| name_timeout(errno.into()))?;
    Ok(stream)
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(NoDaemon),
        ErrorKind::TimedOut => anyhow!(Stuck),
        _ => anyhow!("cannot ask the daemon at {SOCKET}: {error}"),
    }
}
