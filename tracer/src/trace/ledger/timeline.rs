//! The course of a job's used memory, in a bounded number of points.

use oomtrace_core::event::Point;

const KEPT: usize = 256;
const SHOWN: usize = 32;

/// Levels with the times at which they began, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Timeline(Vec<(u64, u64)>);

impl Timeline {
    pub fn push(&mut self, time: u64, bytes: u64) {
        self.0.push((time, bytes));
        if self.0.len() > KEPT {
            self.thin(KEPT / 2, time, f64::sqrt);
        }
    }

    /// Puts in front the course that had been seen by an earlier time.
    pub fn prepend(&mut self, points: &[Point], time: u64) {
        let level =
            |it: &Point| (time.saturating_sub(it.ago_ms.saturating_mul(1_000_000)), it.used_bytes);
        self.0.splice(..0, points.iter().map(level));
    }

    /// The whole course, equally fine throughout.
    pub fn overview(&self, now: u64) -> Vec<Point> {
        self.clone().points(now, |_| 1.0)
    }

    /// The course up to a last level, finest at its end.
    pub fn leading_to(&self, now: u64, bytes: u64) -> Vec<Point> {
        let mut points = self.clone().points(now, |age| age);
        points.push(Point { ago_ms: 0, used_bytes: bytes });
        points
    }

    fn points(mut self, now: u64, discount: fn(f64) -> f64) -> Vec<Point> {
        self.thin(SHOWN, now, discount);
        let point =
            |(time, used_bytes)| Point { ago_ms: now.saturating_sub(time) / 1_000_000, used_bytes };
        self.0.into_iter().map(point).collect()
    }

    /// Merges neighbours into the higher one, so that no spike is lost. It begins where that adds
    /// the least area to the chart, discounted by age.
    fn thin(&mut self, most: usize, now: u64, discount: fn(f64) -> f64) {
        let points = &mut self.0;
        while points.len() > most {
            let cost = |i: usize| {
                let (left, right) = (points[i], points[i + 1]);
                let end = points.get(i + 2).map_or(now, |next| next.0);
                let raised = if left.1 < right.1 {
                    right.0.saturating_sub(left.0)
                } else {
                    end.saturating_sub(right.0)
                };
                let age = now.saturating_sub(right.0) as f64 + 1e7;
                left.1.abs_diff(right.1) as f64 * raised as f64 / discount(age)
            };
            let costs = (0..points.len() - 1).map(|i| (i, cost(i)));
            let Some((i, _)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
            let (_, right) = points.remove(i + 1);
            points[i].1 = points[i].1.max(right);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_spike_outlives_a_day_of_noise() {
        const SECOND: u64 = 1_000_000_000;
        let mut history = Timeline::default();
        for second in 0..3000 {
            history.push(second * 30 * SECOND, 100 + second % 7);
            if second == 500 {
                history.push(second * 30 * SECOND + 1000, 9000);
                history.push(second * 30 * SECOND + 2000, 100);
            }
        }
        let points = history.overview(90_000 * SECOND);
        assert_eq!((points.len(), points[0].ago_ms), (SHOWN, 90_000_000));
        let spike = points.iter().position(|point| point.used_bytes == 9000).unwrap();
        assert!(points[spike].ago_ms - points[spike + 1].ago_ms < 100_000, "{points:?}");
    }
}
