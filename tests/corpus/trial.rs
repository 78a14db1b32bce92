//! Resubmits one program until it passes: as advised, and by the rule "half as much again".
//!
//! Advice draws on a user's earlier jobs, so alice only follows advice and bob runs all the rest.

use std::time::Duration;

use oomtrace_tests::{Fields, Job, Lab, MIB, User, poll};

use crate::program::Program;

const AMPLE: &str = "--mem=2500M";
/// Slurm's `MinRAMSpace`, below which no limit goes.
const LEAST_MIB: u64 = 30;
/// The rule needs six to make up for the largest shortfall.
const MOST_RESUBMISSIONS: usize = 8;
/// A job that crawls at its limit is cancelled after this long, as its owner would do.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Trial<'a> {
    pub program: &'a Program,
    pub peak_mib: u64,
    pub advised: Series,
    pub by_rule: Series,
}

/// The submissions of one program, from the first to the one that passed or was the last.
pub struct Series {
    pub limits_mib: Vec<u64>,
    pub passed: bool,
}

pub fn true_peak_mib(lab: &Lab, program: &Program) -> u64 {
    let job = submit(lab, lab.bob, program, AMPLE);
    assert!(has_passed(job), "{} fails with {AMPLE}:\n{}", program.name, job.output());
    job.end().number("memory.peak_bytes") / MIB
}

impl<'a> Trial<'a> {
    pub fn run(lab: &Lab, program: &'a Program, peak_mib: u64) -> Self {
        let first_mib = LEAST_MIB.max((peak_mib as f64 / program.shortfall) as u64);
        let advised = Series::follow(lab, lab.alice, program, first_mib, |job| {
            let (id, name) = (job.id, &program.name);
            // The lab keeps files that end in .out.
            let log = format!("{{ oomtrace explain {id}; echo; oomtrace report {id}; echo; }}");
            lab.sh(lab.alice, &format!("{log} >>advice-{name}.out 2>&1")).ok();
            let request = lab.sh(lab.alice, &format!("oomtrace report {id} --request")).ok();
            Some(request.trim().to_owned()).filter(|request| !request.is_empty())
        });
        let by_rule = Series::follow(lab, lab.bob, program, first_mib, |job| {
            Some(format!("--mem={}M", (limit_mib(job) * 3).div_ceil(2)))
        });
        Self { program, peak_mib, advised, by_rule }
    }
}

impl Series {
    fn follow(
        lab: &Lab,
        user: User,
        program: &Program,
        first_mib: u64,
        next_request: impl Fn(Job) -> Option<String>,
    ) -> Self {
        let mut series = Self { limits_mib: Vec::new(), passed: false };
        let mut request = Some(format!("--mem={first_mib}M"));
        while let Some(option) = request.filter(|_| series.limits_mib.len() <= MOST_RESUBMISSIONS) {
            let job = submit(lab, user, program, &option);
            series.limits_mib.push(limit_mib(job));
            series.passed = has_passed(job);
            request = if series.passed { None } else { next_request(job) };
        }
        series
    }

    /// One that never passed counts as the most, so that giving up early is no gain.
    pub fn resubmissions(&self) -> usize {
        if self.passed { self.limits_mib.len() - 1 } else { MOST_RESUBMISSIONS }
    }
}

/// Runs the program's batch script to its end.
fn submit<'a>(lab: &'a Lab, user: User, program: &Program, request: &str) -> Job<'a> {
    let sbatch = format!("sbatch --parsable -o %j.out {request} {}.sbatch", program.name);
    let job = lab.job(lab.sh(user, &sbatch).ok().trim().parse().unwrap());
    if poll(TIME_LIMIT, || job.events("job_end").pop()).is_none() {
        lab.sh(user, &format!("scancel {}", job.id)).ok();
    }
    job.wait()
}

fn has_passed(job: Job) -> bool {
    job.state() == "COMPLETED" && job.kills().is_empty()
}

fn limit_mib(job: Job) -> u64 {
    job.end().number("memory.limit_bytes") / MIB
}
