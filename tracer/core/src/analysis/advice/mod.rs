//! What to change, decided from events. `render` puts it in words.

mod ask;
mod growth;
mod next_run;
mod remedy;
mod sizing;

pub use ask::Room;
pub use growth::Growth;
pub use next_run::{NextRun, request};
pub use remedy::{Alternative, Remedy, has_gpus, imbalance, with_another_remedy};
pub use sizing::{Fit, MARGIN_PERCENT, Sizing};
