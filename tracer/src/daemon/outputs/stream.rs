//! Writes events to standard output, which may block or fail, without holding up the tracer.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anstream::{AutoStream, ColorChoice, adapter::strip_str};
use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use oomtrace_core::{event::Event, render::Live};
use tokio::signal::unix::{SignalKind, signal};

use crate::{daemon::outputs::queue::Queue, host, trace::Tracer};

const RETRY: Duration = Duration::from_millis(250);
/// How long output that is blocked may delay an exit.
pub const LAST_CALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Format {
    pub json: bool,
    /// Whether to keep `process.args`.
    pub args: bool,
}

impl Format {
    /// The event as it may leave the node.
    pub fn public(self, event: &Event) -> Event {
        let mut event = event.clone();
        if let Some(process) = event.process.as_mut().filter(|_| !self.args) {
            (process.args, process.env_vars) = Default::default();
        }
        event
    }
}

pub struct Stream(pub Queue);

impl Stream {
    pub fn start(format: Format) -> Result<Self> {
        let out = io::stdout().as_fd().try_clone_to_owned();
        let out = File::from(out.context("cannot use standard output")?);
        Queue::spawn("stream", move |queue| write_events(queue, format, out)).map(Self)
    }

    pub fn send(&self, event: impl Into<Arc<Event>>) {
        self.0.push(&event.into());
    }

    /// Waits for the tracer's next events, and meanwhile states what the stream has dropped.
    /// Nothing is lost if the wait is cancelled.
    pub async fn next(&self, tracer: &mut Tracer) -> Result<Vec<Event>> {
        loop {
            tokio::select! {
                // Events that have their numbers must go out before a loss gets the next.
                biased;
                events = tracer.next() => return events,
                () = self.0.caught_up() => self.state_losses(tracer),
            }
        }
    }

    pub fn state_losses(&self, tracer: &mut Tracer) {
        self.0.take_losses().into_iter().for_each(|loss| self.send(tracer.stamp(loss)));
    }

    /// Waits for what is queued to be written, but not for long.
    pub fn close(self) {
        match self.0.close(Instant::now() + LAST_CALL) {
            0 => {}
            left => log::warn!("standard output is blocked: up to {left} events were not written"),
        }
    }
}

fn write_events(queue: &Queue, format: Format, mut out: File) {
    let colour = AutoStream::choice(&out) != ColorChoice::Never;
    let mut live = Live::new(host::render_context());
    while let Some(batch) = queue.peek() {
        for event in batch.iter().map(|event| format.public(event)) {
            let text = match format.json {
                true => Some(event.to_line()),
                false => live.render(&event),
            };
            let Some(mut text) = text else { continue };
            if !format.json && !colour {
                text = strip_str(&text).to_string();
            }
            if !text.ends_with('\n') {
                text.push('\n');
            }
            if write_patiently(&mut out, text.as_bytes()).is_err() {
                return;
            }
        }
        queue.done(&batch);
    }
}

/// Fails only if the reader has gone. After a full disk it resumes mid-line, so no line is torn.
fn write_patiently(out: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    let mut warned = false;
    while !bytes.is_empty() {
        match out.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Err(error),
            Err(error) => {
                if !warned && error.kind() != ErrorKind::WouldBlock {
                    log::warn!("cannot write to standard output: {error}; holding events back");
                    warned = true;
                }
                thread::sleep(RETRY);
            }
        }
    }
    Ok(())
}

/// Resolves when the reader of standard output has gone, even if nothing is being written.
pub fn reader_gone() -> impl Future {
    let (gone, wait) = tokio::sync::oneshot::channel::<()>();
    thread::spawn(move || {
        let out = io::stdout();
        // With no flag to wait for, only an error or a hang-up ends the wait.
        let mut watched = [PollFd::new(out.as_fd(), PollFlags::empty())];
        while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
        drop(gone);
    });
    wait
}

/// Resolves at SIGINT or SIGTERM, which are caught from this call on.
pub fn interrupted() -> Result<impl Future> {
    let catch = |kind| signal(kind).context("cannot catch signals");
    let (mut interrupt, mut terminate) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
