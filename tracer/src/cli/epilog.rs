//! `oomtrace epilog`

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{
    daemon::client::{self, Step, Stuck},
    host::slurm::path::Place,
};

/// Put the explanation of new kills in the job's standard error (Slurm's TaskEpilog)
///
/// Set TaskEpilog to the wrapper /usr/libexec/oomtrace/task-epilog, which calls this safely.
/// It always exits 0, and says why it printed nothing only with --verbose.
#[derive(clap::Args)]
pub struct Args {
    /// Wait this long for the daemon
    #[arg(long, value_name = "MS", default_value_t = 150, env = "OOMTRACE_EPILOG_WAIT_MS")]
    wait_ms: u32,
    /// Make this file if the daemon does not answer, so that the step's other tasks need not wait
    #[arg(long, value_name = "FILE")]
    stuck_flag: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let patience = Duration::from_millis(args.wait_ms.into());
    match own_step().and_then(|step| client::notice(step, patience)) {
        Ok(text) => _ = io::stderr().write_all(text.unwrap_or_default().as_bytes()),
        Err(error) => {
            log::debug!("{error:#}");
            _ = args.stuck_flag.filter(|_| error.is::<Stuck>()).map(File::create_new);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The cgroup comes first: in a heterogeneous step, `SLURM_JOB_ID` is the leader's.
fn own_step() -> Result<Step> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_cgroup = cgroups.lines().filter_map(Place::parse).find_map(|place| {
        Some(Step { job_id: place.job_id, sluid: place.sluid, step: place.step? })
    });
    let in_environment = || {
        let job_id = Some(env::var("SLURM_JOB_ID").ok()?.parse().ok()?);
        let step =
            env::var("SLURM_STEP_ID").ok().filter(|id| id.parse::<i32>().is_ok_and(|id| id >= 0));
        Some(Step { job_id, sluid: None, step: step.as_deref().unwrap_or("batch").into() })
    };
    in_cgroup.or_else(in_environment).context("this is not a Slurm job: set it as TaskEpilog")
}
