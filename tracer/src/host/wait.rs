//! Waits on descriptors from the tracer's loop.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use anyhow::Result;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
};
use tokio::io::{Interest, unix::AsyncFd};

pub fn watch_readable<T: AsFd + AsRawFd>(source: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: each source owns its descriptor for as long as it lives, and is never replaced.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) }?)
}

pub fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// A timer that wakes the process once a period. tokio's own wakes it twice, to turn its wheel.
pub struct Ticker(AsyncFd<File>);

impl Ticker {
    pub fn every(period: Duration) -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
        Ok(Self(watch_readable(File::from(timer.as_fd().try_clone_to_owned()?))?))
    }

    pub async fn tick(&self) -> Result<()> {
        self.0.async_io(Interest::READABLE, |mut timer| timer.read_exact(&mut [0; 8])).await?;
        Ok(())
    }
}
