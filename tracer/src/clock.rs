//! The probes count time since boot, which never steps. Events tell the time of day.

use std::{fs::File, io::Read, os::fd::AsFd, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use nix::{
    sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    time::ClockId,
};
use tokio::io::{Interest, unix::AsyncFd};

/// A difference between two readings of the clocks that is more than their own jitter.
const STEP_NS: i128 = 1_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// When the kernel booted, by the wall clock as it now stands.
    boot_ns: i128,
}

impl Clock {
    /// Follows the wall clock if it has stepped.
    pub fn sync(&mut self) {
        loop {
            let (before, wall, after) = (since_boot(), Timestamp::now(), since_boot());
            let boot_ns = wall.as_nanosecond() - i128::from(after);
            if i128::from(after - before) < STEP_NS {
                if (boot_ns - self.boot_ns).abs() > STEP_NS {
                    self.boot_ns = boot_ns;
                }
                return;
            }
        }
    }

    pub fn wall(self, since_boot_ns: u64) -> Timestamp {
        let microseconds = (self.boot_ns + i128::from(since_boot_ns)) / 1000;
        Timestamp::from_microsecond(microseconds as i64).unwrap_or(Timestamp::MAX)
    }
}

pub fn since_boot() -> u64 {
    nanoseconds(ClockId::CLOCK_BOOTTIME).expect("every kernel with BPF has this clock")
}

pub fn nanoseconds(clock: ClockId) -> Option<u64> {
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

/// A timer that wakes the process once a period. tokio's own wakes it twice, to turn its wheel.
pub struct Ticker(AsyncFd<File>);

impl Ticker {
    pub fn every(period: Duration) -> Result<Self> {
        let timer = TimerFd::new(
            timerfd::ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
        let timer = File::from(timer.as_fd().try_clone_to_owned()?);
        // SAFETY: the file owns its descriptor for as long as it lives, and is never replaced.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) };
        Ok(Self(timer.map_err(std::io::Error::from)?))
    }

    pub async fn tick(&self) -> Result<()> {
        self.0.async_io(Interest::READABLE, |mut timer| timer.read_exact(&mut [0; 8])).await?;
        Ok(())
    }
}
