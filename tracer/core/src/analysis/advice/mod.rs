//! What to change, decided from events. `render` puts it in words.

mod alternative;
mod ask;
mod earlier;
mod estimate;
mod need;
mod next_run;
mod remedy;
mod sizing;

pub use alternative::{Alternative, imbalance};
pub use ask::{Ask, Room};
pub use earlier::note_earlier;
pub use estimate::Basis;
pub use need::{LEAST_MARGIN, MARGIN_PERCENT, Need};
pub use next_run::{Hold, NextRun, Split, furthest};
pub use remedy::{Increase, Remedy, has_gpus, with_another_remedy};
pub use sizing::{Fit, SLOWED_TIMES, Sizing, Steps};
