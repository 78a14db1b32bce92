//! Small charts made of block characters.

use super::phrase::percent;
use crate::event::Point;

const SHARE_CELLS: usize = 13;
const COURSE_CELLS: u64 = 24;

/// `part` of `whole`, to an eighth of a cell, padded to `cells`.
pub fn bar(part: u64, whole: u64, cells: usize) -> String {
    let eighths = (part.min(whole) as f64 / whole.max(1) as f64 * (cells * 8) as f64).round();
    let eighths = eighths as usize;
    let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{:cells$}", "█".repeat(eighths / 8) + tip)
}

/// A bar and its percentage, or nothing without a limit.
pub fn share(bytes: u64, limit: Option<u64>) -> String {
    let share = |limit| format!("{} {:>4}", bar(bytes, limit, SHARE_CELLS), percent(bytes, limit));
    limit.map(share).unwrap_or_default()
}

/// The course of a history, with `top` as full height. A cell shows the highest level in its time,
/// so that no spike is lost.
pub fn course(history: &[Point], top: u64) -> String {
    let span = history.first().map_or(0, |point| point.ago_ms);
    let edge = |cell: u64| {
        (u128::from(span) * u128::from(COURSE_CELLS - cell) / u128::from(COURSE_CELLS)) as u64
    };
    let cell = |cell| {
        let holding = history.iter().rposition(|point| point.ago_ms >= edge(cell)).unwrap_or(0);
        let within = history[holding..].iter().take_while(|point| point.ago_ms >= edge(cell + 1));
        let level = within.map(|point| point.used_bytes).max().unwrap_or(0);
        let height = (level as f64 / top.max(1) as f64 * 8.0).round() as usize;
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][height.clamp(1, 8) - 1]
    };
    (0..COURSE_CELLS).map(cell).collect()
}
