//! What works on this node, what does not, and the remedy.

mod jobs;
mod node;
mod settings;
mod trial;

use serde::Serialize;
use serde_with::skip_serializing_none;

pub use trial::outgrow_the_limit;

use crate::{cgroup::Hierarchy, survey::Survey, text::Text, tracer::Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Kills are explained, but something is missing from the picture.
    Warning,
    Failed,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub message: Text,
    /// Left out where the message is an error, which ends with its own.
    pub remedy: Option<Text>,
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<Text>) -> Self {
        Self { check, status: Status::Ok, message: message.into(), remedy: None }
    }

    fn warning(check: &'static str, message: impl Into<Text>, remedy: impl Into<Text>) -> Self {
        Self { status: Status::Warning, remedy: Some(remedy.into()), ..Self::ok(check, message) }
    }

    fn failed(check: &'static str, message: impl Into<Text>, remedy: impl Into<Text>) -> Self {
        Self { status: Status::Failed, ..Self::warning(check, message, remedy) }
    }

    fn error(check: &'static str, error: &anyhow::Error) -> Self {
        Self { status: Status::Failed, ..Self::ok(check, format!("{error:#}")) }
    }
}

/// Every check that can be made. Call it before any thread is started, as `run::execute` needs.
pub fn examine(options: &Options, with_kill: bool) -> Vec<Finding> {
    let hierarchy = match Hierarchy::find() {
        Ok(hierarchy) => hierarchy,
        Err(error) => return vec![Finding::error("cgroups", &error)],
    };
    let mut findings = vec![trial::probes(options)];
    if with_kill && findings[0].status == Status::Ok {
        findings.push(trial::kill(options));
    }
    findings.extend(node::check(&hierarchy));
    findings.extend(settings::check(hierarchy.version()));
    findings.extend(jobs::check(&Survey::new(hierarchy)));
    findings
}

/// What the tracer cannot attribute or measure on this node, as far as files tell.
pub fn notes(hierarchy: &Hierarchy) -> Vec<Text> {
    let findings = node::check(hierarchy).into_iter().chain(settings::check(hierarchy.version()));
    findings
        .filter_map(|found| Some(format!("{}: {}", found.message, found.remedy?).into()))
        .collect()
}
