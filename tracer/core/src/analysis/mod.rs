//! Decides what events mean: which job they are of, what happened to it, and what to change.

pub mod advice;
mod attempt;
pub mod diagnosis;
pub mod select;
pub mod usage;
mod verdict;

pub use attempt::{Attempt, NodeRecord, Tier, attempts, duration, kill_count, kills};
pub use verdict::{Doubt, Verdict};
