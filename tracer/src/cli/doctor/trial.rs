//! Checks the kernel's features by using them.

use std::{env, hint::black_box, iter};

use anyhow::{Context, Result, ensure};
use oomtrace_core::event::{Action, Event, Finding, MIB, Size, Status, Text};

use crate::{
    cli::run::{self, Plan},
    trace::{Checkpoint, Options, Target, Tracer},
};

const LIMIT: Size = Size(32 * MIB);

/// What the process that is to be killed does. It ends by itself if the limit does not hold.
pub fn outgrow_the_limit() {
    black_box(vec![1_u8; 4 * LIMIT.0 as usize]);
}

/// Whether the probes attach, and then what this kernel keeps them from measuring.
pub fn probes(options: &Options) -> Vec<Finding> {
    let attach = || -> Result<_> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _context = runtime.enter();
        let tracer =
            Tracer::start(options, Target::Run("oomtrace-doctor".into()), Checkpoint::default())?;
        let attached = format!("Every probe attached, sampling from {}", tracer.charge_hook());
        let limit = |note: &Text| Finding {
            status: Status::Warning,
            ..Finding::ok("kernel", note.clone())
        };
        let limits = tracer.kernel_notes().iter().map(limit);
        Ok(iter::once(Finding::ok("probes", attached)).chain(limits).collect())
    };
    attach().unwrap_or_else(|error| vec![Finding::error("probes", &error)])
}

pub fn kill(options: &Options) -> Finding {
    match run_to_a_kill(options).and_then(|events| judge(&events)) {
        Ok(peak) => Finding::ok(
            "test_kill",
            format!("A test process was killed at a limit of {LIMIT}, and seen to peak at {peak}"),
        ),
        Err(error) => Finding::error("test_kill", &error),
    }
}

fn run_to_a_kill(options: &Options) -> Result<Vec<Event>> {
    let program = env::current_exe().context("cannot find this program's own file")?.into();
    let args = vec!["doctor".into(), "--be-the-victim".into()];
    let plan = Plan { limit: LIMIT, tasks: 1, program, args, account: None };
    let mut events = Vec::new();
    let statuses = run::execute(&plan, options, |event| events.push(event))?;
    ensure!(
        !statuses.iter().any(|status| status.success()),
        "a test process outgrew a limit of {LIMIT} and lived: check that swap is accounted for"
    );
    Ok(events)
}

/// The peak, if the events tell the whole story.
fn judge(events: &[Event]) -> Result<Size> {
    let wrong = |what| format!("the probes {what}: report this, with the output of uname -a");
    let find = |action| events.iter().find(|event| event.action() == action);
    let kill = find(Action::OomKill).with_context(|| wrong("missed the test kill"))?;
    let limit = kill.oom.as_ref().and_then(|oom| oom.limit_bytes);
    ensure!(kill.task() == Some(0), wrong("blamed the wrong task for the test kill"));
    ensure!(limit == Some(LIMIT.0), wrong("blamed the wrong limit for the test kill"));
    let peak = find(Action::TaskEnd).and_then(|end| end.memory.as_ref()?.peak_bytes);
    // The rest of the limit is kernel memory, and charges that CPUs hold in stock.
    let peak = peak.filter(|peak| (LIMIT.0 / 2..LIMIT.0 * 3 / 2).contains(peak));
    peak.map(Size).with_context(|| wrong("mismeasured the test process"))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_trial_with_no_kill_in_its_events_fails() {
        let events = [Event::new(Action::TaskEnd, Timestamp::UNIX_EPOCH)];
        assert!(judge(&events).unwrap_err().to_string().contains("missed the test kill"));
    }
}
