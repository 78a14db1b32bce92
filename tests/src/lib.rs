//! Runs scenarios through the real binary, a real kernel and real Slurm.
//!
//! The runner groups scenarios by [`Setup`], and gives each group a [`Lab`]: one process in
//! private namespaces, with its own Slurm and tracer. A scenario fails by panicking.

mod cgroup;
mod fields;
mod job;
mod lab;
mod node;
mod oracle;
mod process;
mod runner;
mod sandbox;
mod scenario;
mod schema;
mod slurm;
mod tracer;

pub use cgroup::Cgroup;
pub use fields::{Fields, MIB};
#[doc(hidden)]
pub use inventory;
pub use job::Job;
pub use lab::Lab;
pub use node::{Need, Node};
pub use process::{Output, PATIENCE, Process, assert_lacks, assert_says, poll, wait_for};
pub use runner::main;
pub use sandbox::User;
pub use scenario::{Scenario, Setup};
pub use serde_json::{Value, json};
pub use tracer::Tracer;
