//! What works on this node, what does not, and the remedy.

mod node;
mod settings;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::{cgroup::Hierarchy, text::Text};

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
}

/// What the tracer cannot attribute or measure on this node, as far as files tell.
pub fn notes(hierarchy: &Hierarchy) -> Vec<Text> {
    let findings = node::check(hierarchy).into_iter().chain(settings::check(hierarchy.version()));
    findings
        .filter_map(|found| Some(format!("{}: {}", found.message, found.remedy?).into()))
        .collect()
}
