//! The programs.

mod cgroup;
mod charge;
mod exec;
mod exit;
pub mod reclaim;
mod request;
mod signal;
mod victim;
