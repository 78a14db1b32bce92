//! Explains out-of-memory kills in Slurm jobs. `docs/internals.md` describes the flow of data.

pub mod advice;
pub mod cgroup;
pub mod commands;
pub mod daemon;
pub mod diagnosis;
pub mod event;
pub mod kernel_log;
pub mod ledger;
pub mod probe;
pub mod render;
pub mod size;
pub mod slurm;
pub mod stream;
pub mod text;
pub mod tracer;
