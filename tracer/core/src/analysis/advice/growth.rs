//! Tells a spike from slow growth.

use crate::event::Point;

/// A climb that takes less than this, or than a fiftieth of the history, is a spike.
const QUICK_MS: u64 = 3_000;

/// How used memory came to its last level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Spike {
        bytes: u64,
        ms: u64,
    },
    Steady {
        bytes: u64,
        ms: u64,
    },
    /// It changed by less than a tenth.
    Level {
        ms: u64,
    },
}

impl Growth {
    /// None if the history has none of these shapes.
    pub fn of(history: &[Point]) -> Option<Self> {
        let [first, .., last] = history else { return None };
        let quick = QUICK_MS.max(first.ago_ms / 50);
        // Every program grows while it starts, which says nothing of a long run's end.
        let settled = if first.ago_ms <= quick { first.ago_ms } else { first.ago_ms / 4 * 3 };
        let from = history.iter().rposition(|point| point.ago_ms >= settled)?;
        let history = &history[from..];
        let base = history.iter().map(|point| point.used_bytes).min()?;
        let rise = last.used_bytes - base;
        if rise <= last.used_bytes / 10 {
            return (first.ago_ms > quick).then_some(Self::Level { ms: settled });
        }

        // What was added since the level was last within so many twentieths of the rise.
        let climb = |twentieths: u64| {
            let level = base + rise / 20 * twentieths;
            let foot = history.iter().rposition(|point| point.used_bytes <= level)?;
            Some((last.used_bytes - history[foot].used_bytes, history.get(foot + 1)?.ago_ms))
        };
        let [(bytes, ms), (_, ms1), (half, ms2), (_, ms3)] =
            [climb(1)?, climb(5)?, climb(10)?, climb(15)?];
        let is_even = [(ms1, ms2), (ms2, ms3)].iter().all(|(a, b)| a.saturating_sub(*b) >= ms / 12);
        if ms <= quick {
            Some(Self::Spike { bytes, ms })
        } else if is_even {
            Some(Self::Steady { bytes, ms })
        } else {
            (ms2 <= quick).then_some(Self::Spike { bytes: half, ms: ms2 })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A minute, with a point every tenth of a second.
    fn minute(level: impl Fn(u64) -> u64) -> Option<Growth> {
        let point = |tick| Point { ago_ms: (600 - tick) * 100, used_bytes: level(tick) };
        Growth::of(&(0..=600).map(point).collect::<Vec<_>>())
    }

    #[test]
    fn a_quick_climb_at_the_end_is_a_spike() {
        let growth = minute(|tick| 1000 + tick.saturating_sub(590) * 200);
        assert_eq!(growth, Some(Growth::Spike { bytes: 2000, ms: 900 }));
    }

    #[test]
    fn an_even_climb_is_steady_also_after_a_large_start_or_a_quiet_time() {
        let shapes: [fn(u64) -> u64; 3] = [
            |tick| tick * 5,
            |tick| tick.min(10) * 200 + tick,
            |tick| tick.saturating_sub(450) * 20,
        ];
        for shape in shapes {
            assert!(matches!(minute(shape), Some(Growth::Steady { .. })), "{:?}", minute(shape));
        }
    }

    #[test]
    fn a_spike_on_top_of_slow_growth_is_a_spike() {
        let growth = minute(|tick| tick + if tick > 595 { 2000 } else { 0 });
        assert!(matches!(growth, Some(Growth::Spike { ms: 400, .. })), "{growth:?}");
    }

    #[test]
    fn a_level_that_was_reached_early_is_neither() {
        assert_eq!(minute(|tick| tick.min(20) * 100), Some(Growth::Level { ms: 45_000 }));
    }

    #[test]
    fn one_step_up_long_before_the_end_has_no_name() {
        assert_eq!(minute(|tick| if tick < 300 { 1000 } else { 3000 }), None);
    }
}
