//! What Slurm has put on this machine: cgroup paths, settings and jobs' environments.

pub mod config;
pub mod controller;
pub mod environment;

pub mod path;
pub mod site;
pub mod titles;
