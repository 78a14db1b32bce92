//! Notices a job that its limit slows down without killing anything.

use oomtrace_core::event::{MIB, Slowdown, SlowdownCause};
use tracer_common::record::Reading;

use super::Lookup;

const LASTING_SECONDS: f64 = 3.0;

/// A counter that has been rising since some time.
#[derive(Clone, Copy, Debug, Default)]
struct Rise {
    /// When it began to rise, and from what.
    since: Option<(u64, u64)>,
    last: (u64, u64),
}

impl Rise {
    /// For how many seconds it has risen by `least` a second on average, and by how much.
    fn observe(&mut self, time: u64, count: u64, least: f64) -> (f64, u64) {
        let (began, from) = *self.since.get_or_insert((time, count));
        let (seconds, risen) =
            (time.saturating_sub(began) as f64 / 1e9, count.saturating_sub(from));
        if count > self.last.1 {
            self.last = (time, count);
        }
        // A throttled job sleeps for up to 2 s at a time.
        let has_paused = time.saturating_sub(self.last.0) > 2_500_000_000;
        if has_paused || (risen as f64) < least * seconds {
            self.since = Some((time, count));
            return (0.0, 0);
        }
        (seconds, risen)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    throttled: Rise,
    files: Rise,
    swap: Rise,
}

impl Pressure {
    /// Takes a tick's reading of a cgroup that has a limit. It reads files only near that limit.
    pub fn observe(
        &mut self,
        time: u64,
        reading: &Reading,
        is_swapped: bool,
        cgroup: &str,
        lookup: &impl Lookup,
    ) -> Option<Slowdown> {
        let (high, used) = (reading.counters.high, reading.total);
        let limit = reading.counters.max.min(high);
        if reading.counters.usage < limit / 100 * 85 {
            *self = Self::default();
            return None;
        }
        let stat = lookup.stat(cgroup)?;
        let reread = |rise: &mut Rise, count: Option<u64>, least: u64, cause| {
            let (seconds, bytes) = rise.observe(time, count?, MIB as f64);
            let slowdown = Slowdown { cause, seconds, high_bytes: None, reread_bytes: Some(bytes) };
            (bytes >= least.max(8 * MIB)).then_some(slowdown)
        };
        // Old kernels count only major faults, of both kinds together.
        let is_swap = stat.anon_refaults.is_none() && is_swapped;
        let (files, swap) = if is_swap {
            (None, stat.file_refaults)
        } else {
            (stat.file_refaults, stat.anon_refaults)
        };
        let files = files.max(Some(reading.counters.file_refaults));
        // Reading a large file twice is no thrashing. Turning the whole cache over is.
        let room = limit.saturating_sub(used);
        let files =
            reread(&mut self.files, files, room.saturating_mul(2), SlowdownCause::CacheThrashing);
        let swap = reread(&mut self.swap, swap, 0, SlowdownCause::Swapping);
        // Cache at `memory.high` is only trimmed.
        let throttles = (used >= high / 100 * 95).then(|| lookup.high_events(cgroup)).flatten();
        let throttled = throttles
            .map(|count| self.throttled.observe(time, count, 0.0))
            .filter(|&(_, count)| count >= 2);
        let throttled = throttled.map(|(seconds, _)| Slowdown {
            cause: SlowdownCause::MemoryHigh,
            seconds,
            high_bytes: Some(high),
            reread_bytes: None,
        });
        [throttled, swap, files]
            .into_iter()
            .flatten()
            .find(|slowdown| slowdown.seconds >= LASTING_SECONDS)
    }
}
