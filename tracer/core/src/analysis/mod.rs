//! Decides what events mean: which job they are of, what happened to it, and what to change.

pub(crate) mod advice;
pub(crate) mod aftermath;
pub(crate) mod array;
mod attempt;
pub mod diagnosis;
pub(crate) mod full;
pub mod kills;
pub(crate) mod scene;
pub mod select;
pub(crate) mod totals;
pub mod usage;
mod verdict;

pub use attempt::{Attempt, NodeRecord, Tier, attempts};
pub use verdict::{Doubt, Verdict};
