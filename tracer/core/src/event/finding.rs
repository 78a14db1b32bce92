//! The outcome of one of `doctor`'s checks.

use std::fmt::Display;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::Text;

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
    pub fn ok(check: &'static str, message: impl Into<Text>) -> Self {
        Self { check, status: Status::Ok, message: message.into(), remedy: None }
    }

    pub fn warning(check: &'static str, message: impl Into<Text>, remedy: impl Into<Text>) -> Self {
        Self { status: Status::Warning, remedy: Some(remedy.into()), ..Self::ok(check, message) }
    }

    pub fn failed(check: &'static str, message: impl Into<Text>, remedy: impl Into<Text>) -> Self {
        Self { status: Status::Failed, ..Self::warning(check, message, remedy) }
    }

    pub fn error(check: &'static str, error: impl Display) -> Self {
        Self { status: Status::Failed, ..Self::ok(check, format!("{error:#}")) }
    }
}
