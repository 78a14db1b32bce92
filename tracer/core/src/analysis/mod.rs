//! Decides what events mean: which job they are of, what happened to it, and what to change.

pub(crate) mod advice;
pub(crate) mod aftermath;
pub(crate) mod array;
mod attempt;
pub mod claims;
pub mod diagnosis;
pub(crate) mod full;
mod job;
pub mod kills;
mod life;
#[cfg(test)]
pub(crate) mod samples;
pub(crate) mod scene;
pub mod select;
pub(crate) mod shape;
mod submission;
#[cfg(test)]
mod tests;
pub mod tools;
pub(crate) mod totals;
pub mod usage;
mod verdict;

pub use advice::note_earlier;
pub use attempt::Tier;
pub(crate) use attempt::{Attempt, NodeRecord};
pub(crate) use job::{Job, jobs};
pub use verdict::{Doubt, Verdict};
