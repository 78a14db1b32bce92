//! The probes count time since boot, which never steps. Events tell the time of day.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::ClockId;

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
