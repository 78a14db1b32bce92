//! The options that pick one of the jobs that have had an id.

use std::{env, fs, str::FromStr};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use nix::unistd::{User, geteuid};
use oomtrace_core::{
    analysis::select::{Filter, Reach},
    event::{JobRef, Text},
};

use crate::host::slurm::path::Place;

#[derive(clap::Args)]
pub struct Pick {
    /// Of the jobs that have had the id, the latest that had begun by this time, such as
    /// 2026-01-02 or 2026-01-02T13:49
    #[arg(long, value_name = "TIME", value_parser = end_of)]
    at: Option<Timestamp>,
    /// Only jobs of this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only jobs of this user
    #[arg(long, value_name = "NAME|UID", value_parser = uid)]
    user: Option<u32>,
}

impl Pick {
    pub fn filter(&self, reach: Reach) -> Filter {
        Filter {
            cluster: self.cluster.clone().map(Text::from),
            owner: self.user,
            begun_by: self.at,
            reach,
        }
    }

    /// A job that asks about itself must not get the answer of a sibling, of an earlier attempt or
    /// of an earlier job with its id.
    pub fn filter_for(&self, job: &JobRef, reach: Reach) -> Filter {
        let is_picked = self.at.is_some() || self.cluster.is_some() || self.user.is_some();
        if is_picked || job.part.is_some() || variable("SLURM_JOB_ID") != Some(job.id) {
            return self.filter(reach);
        }
        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let start = variable("SLURM_JOB_START_TIME");
        Filter {
            cluster: variable::<String>("SLURM_CLUSTER_NAME").map(Text::from),
            owner: (!geteuid().is_root()).then(|| geteuid().as_raw()),
            begun_by: None,
            reach: Reach::OwnAttempt {
                start_time: start.and_then(|second| Timestamp::from_second(second).ok()),
                is_running: cgroups.lines().any(|line| Place::parse(line).is_some()),
            },
        }
    }
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok()?.parse().ok()
}

/// The last moment of the day, minute or second that is given. With no offset it is local time.
fn end_of(text: &str) -> Result<Timestamp> {
    let local = || TimeZone::system().to_timestamp(DateTime::from_str(text)?);
    let time = text.parse().or_else(|_| local()).ok();
    let time: Timestamp = time.context("write a date or a time, such as 2026-01-02T13:49")?;
    let clock = text.get(10..).unwrap_or_default().split(['+', '-']).next().unwrap_or_default();
    let seconds = match clock.matches(':').count() {
        _ if clock.is_empty() => 86_400,
        0 => 3_600,
        1 => 60,
        _ => 1,
    };
    Ok(time.checked_add(SignedDuration::new(seconds, -1))?)
}

fn uid(user: &str) -> Result<u32> {
    let named = || Some(User::from_name(user).ok()??.uid.as_raw());
    user.parse().ok().or_else(named).context("there is no such user")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_takes_in_all_of_its_last_unit() {
        let end = |text| format!("{:.0}", end_of(text).unwrap());
        assert_eq!(end("2026-01-02T13:49+01:00"), "2026-01-02T12:49:59Z");
        assert_eq!(end("2026-01-02 13:49:10Z"), "2026-01-02T13:49:10Z");
        assert_eq!(end("2026-01-02"), end("2026-01-02T23:59"));
        assert!(end_of("yesterday").is_err());
    }
}
