//! Explains out-of-memory kills in Slurm jobs.
//!
//! The layers are `host`, `trace`, `history`, `daemon` and `cli`, and each imports only from those
//! before it and from `oomtrace_core`. `docs/internals.md` describes the flow of data.

pub mod cli;
mod daemon;
mod history;
pub mod host;
mod trace;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
