//! How used memory came to its last level, where it did not grow steadily.

use crate::event::Point;

/// A climb that takes less than this, or than a fiftieth of the history, is a spike.
const QUICK_MS: u64 = 3_000;
/// A level that holds for this long, and for several of the climb's own steps, is before the climb.
const PAUSE_MS: u64 = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The last climb, after a pause or a fall.
    Spike { bytes: u64, ms: u64 },
    /// One climb from the job's start.
    Start { ms: u64 },
    /// It changed by less than a tenth.
    Level { ms: u64 },
}

impl Shape {
    /// None if the history has none of these shapes.
    pub fn of(history: &[Point]) -> Option<Self> {
        let [first, .., last] = history else { return None };
        let (quick, tenth) = (QUICK_MS.max(first.ago_ms / 50), last.used_bytes / 10);
        // Every program grows while it starts, which says nothing of a long run's end.
        let settled = first.ago_ms / 4 * 3;
        let from = history.iter().rposition(|point| point.ago_ms >= settled)?;
        let is_level =
            history[from..].iter().all(|it| it.used_bytes.abs_diff(last.used_bytes) <= tenth);
        if is_level && first.ago_ms > quick {
            return Some(Self::Level { ms: settled });
        }

        let foot = (0..history.len() - 1).rev().find(|&at| {
            let (point, next, steps) =
                (history[at], history[at + 1], (history.len() - 1 - at) as u64);
            let has_paused =
                point.ago_ms.saturating_sub(next.ago_ms) > PAUSE_MS.max(4 * next.ago_ms / steps);
            let has_stopped = at == 0 || history[at - 1].used_bytes >= point.used_bytes;
            last.used_bytes.saturating_sub(point.used_bytes) > tenth && (has_paused || has_stopped)
        })?;
        let (bytes, ms) = (last.used_bytes - history[foot].used_bytes, history[foot + 1].ago_ms);
        match history[..=foot].iter().all(|point| point.used_bytes <= tenth)
            && first.ago_ms - ms.min(first.ago_ms) <= quick
        {
            true => Some(Self::Start { ms: first.ago_ms }),
            false => (ms <= quick).then_some(Self::Spike { bytes, ms }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(points: &[(u64, u64)]) -> Option<Shape> {
        let point = |&(ago_ms, used_bytes): &(u64, u64)| Point { ago_ms, used_bytes };
        Shape::of(&points.iter().map(point).collect::<Vec<_>>())
    }

    #[test]
    fn a_spike_is_only_the_last_climb() {
        let after_a_start = [(2100, 0), (2050, 60), (2000, 100), (90, 150), (50, 220), (0, 297)];
        assert_eq!(shape(&after_a_start), Some(Shape::Spike { bytes: 197, ms: 90 }));
        let after_a_fall = [(900, 0), (800, 200), (300, 90), (200, 150), (100, 220), (0, 297)];
        assert_eq!(shape(&after_a_fall), Some(Shape::Spike { bytes: 207, ms: 200 }));
    }

    #[test]
    fn a_climb_from_the_start_is_no_spike() {
        let climb: Vec<_> = (0..=18).map(|step| (9000 - step * 500, step * 16)).collect();
        assert_eq!(shape(&climb), Some(Shape::Start { ms: 9000 }));
    }

    #[test]
    fn a_level_that_was_reached_early_is_neither() {
        assert_eq!(
            shape(&[(60_000, 0), (58_000, 2000), (0, 2050)]),
            Some(Shape::Level { ms: 45_000 })
        );
    }

    #[test]
    fn one_step_up_long_before_the_end_has_no_name() {
        assert_eq!(shape(&[(60_000, 1000), (30_000, 3000), (0, 3000)]), None);
    }
}
