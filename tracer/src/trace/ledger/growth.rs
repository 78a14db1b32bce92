//! Notices steady growth. A leak raises the lowest level that memory returns to, whatever is taken
//! and given back on top of that.

use oomtrace_core::event::{Growth, MIB};

const SECOND: u64 = 1_000_000_000;
const MOST_SPANS: usize = 64;
/// Every program grows while it starts, so the first quarter of its life never counts.
const WINDOWS_IN_EIGHTHS: [usize; 4] = [6, 4, 2, 1];
const SHORTEST_WINDOW: u64 = 20 * SECOND;

/// The lowest and highest used memory in each of a row of equal spans of time.
#[derive(Clone, Debug, Default)]
pub struct Floor {
    start: u64,
    /// A span is a second doubled so many times.
    doublings: u32,
    spans: Vec<(u64, u64)>,
}

impl Floor {
    pub fn push(&mut self, time: u64, bytes: u64) {
        if self.spans.is_empty() {
            self.start = time;
        }
        let join = |a: (u64, u64), b: (u64, u64)| (a.0.min(b.0), a.1.max(b.1));
        let elapsed = time.saturating_sub(self.start);
        while (elapsed / self.span()) as usize >= MOST_SPANS {
            self.spans =
                self.spans.chunks(2).map(|pair| join(pair[0], pair[pair.len() - 1])).collect();
            self.doublings += 1;
        }
        let at = (elapsed / self.span()) as usize;
        self.spans.resize(self.spans.len().max(at + 1), (bytes, bytes));
        self.spans[at] = join(self.spans[at], (bytes, bytes));
    }

    /// Over the longest recent time in which each quarter had a clearly higher floor than the last.
    pub fn growth(&self, limit: Option<u64>) -> Option<Growth> {
        WINDOWS_IN_EIGHTHS.into_iter().find_map(|eighths| {
            let quarter = self.spans.len() * eighths / 32;
            let time = quarter as u64 * self.span();
            (4 * time >= SHORTEST_WINDOW).then_some(())?;
            let window = &self.spans[self.spans.len() - 4 * quarter..];
            let floors: Vec<_> = window
                .chunks(quarter)
                .filter_map(|it| it.iter().map(|span| span.0).min())
                .collect();
            let rise = floors[3]
                .checked_sub(floors[0])
                .filter(|&rise| rise >= (4 * MIB).max(floors[3] / 100))?;
            floors.windows(2).all(|pair| pair[1] >= pair[0] + rise / 6).then_some(())?;
            let bytes_per_second = (rise / (3 * time / SECOND)).max(1);
            let highest = window[3 * quarter..].iter().map(|span| span.1).max()?;
            let seconds_left = limit.map(|limit| limit.saturating_sub(highest) / bytes_per_second);
            Some(Growth { bytes_per_second, seconds: 4 * time / SECOND, seconds_left })
        })
    }

    fn span(&self) -> u64 {
        SECOND << self.doublings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate in KiB a second, from a level in MiB at each tenth of a second.
    fn rate(seconds: u64, level: impl Fn(f64) -> f64) -> Option<u64> {
        let mut floor = Floor::default();
        for tick in 0..seconds * 10 {
            floor.push(tick * SECOND / 10, (level(tick as f64 / 10.0) * MIB as f64) as u64);
        }
        Some(floor.growth(None)?.bytes_per_second >> 10)
    }

    #[test]
    fn a_leak_shows_under_a_temporary_on_a_large_base_and_late_in_a_long_run() {
        let near =
            |rate: Option<u64>, right: u64| rate.is_some_and(|it| it.abs_diff(right) <= right / 8);
        assert!(near(rate(40, |s| 3.0 * s + if s % 2.0 < 1.0 { 80.0 } else { 0.0 }), 3072));
        assert!(near(rate(40, |s| 420.0 + 0.8 * s), 819));
        assert!(near(rate(36_000, |s| 900.0 + (s - 30_000.0).max(0.0)), 1024));
    }

    #[test]
    fn a_start_a_step_and_a_sawtooth_are_no_growth() {
        assert_eq!(rate(12, |s| 40.0 * s), None);
        assert_eq!(rate(60, |s| 40.0 * s.min(25.0)), None);
        assert_eq!(rate(60, |s| if s < 40.0 { 100.0 } else { 300.0 }), None);
        assert_eq!(rate(300, |s| 100.0 + s % 10.0 * 20.0), None);
    }
}
