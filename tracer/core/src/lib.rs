//! The part of oomtrace that does no I/O: events, what they mean, and their words.
//!
//! `render` imports from `analysis`, and both import from `event`.

pub mod analysis;
pub mod event;
pub mod render;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
