//! Checks what this node's files say of its kernel, its Slurm and its running jobs.

mod jobs;
mod node;
mod settings;

use oomtrace_core::event::{Finding, Text};

use super::{cgroup::Hierarchy, usage::Usage};

pub fn all(hierarchy: Hierarchy) -> Vec<Finding> {
    let mut findings: Vec<_> = of_setup(&hierarchy).collect();
    findings.extend(jobs::check(&Usage::new(hierarchy)));
    findings
}

/// What the tracer cannot attribute or measure on this node, as far as files tell.
pub fn notes(hierarchy: &Hierarchy) -> Vec<Text> {
    of_setup(hierarchy)
        .filter_map(|found| Some(format!("{}: {}", found.message, found.remedy?).into()))
        .collect()
}

fn of_setup(hierarchy: &Hierarchy) -> impl Iterator<Item = Finding> {
    node::check(hierarchy).into_iter().chain(settings::check(hierarchy.version()))
}
