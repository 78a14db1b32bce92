//! A job's figures outlive the daemon that measured them.

use nix::sys::signal::Signal;
use oomtrace_tests::{
    Fields, Job, Lab, Setup, Tracer, Value, assert_lacks, assert_says, json, scenarios, wait_for,
};

scenarios! {
    a_restart_keeps_a_running_jobs_peaks_commands_and_name: own_daemon(),
    a_job_that_ends_while_no_daemon_runs_keeps_what_was_seen: own_daemon(),
    a_crash_loses_only_the_time_since_the_last_checkpoint: own_daemon(),
    a_process_older_than_the_tracer_ends_with_what_it_held,
}

const DAEMON: &str = "daemon --json --state-dir state --large 50M";

fn own_daemon() -> Setup {
    Setup::new().without_daemon().alone()
}

#[track_caller]
fn event(tracer: &Tracer, job: Job, action: &str, step: Option<&str>) -> Value {
    tracer.event(json!({"event.action": action, "slurm.job_id": job.id, "slurm.step": step}))
}

fn a_restart_keeps_a_running_jobs_peaks_commands_and_name(lab: &Lab) {
    let first = lab.trace(DAEMON);
    let script = "cp /run/lab/bin/workload early; ./early touch 150
                  workload touch 80 free mark ready await back; exit 3";
    let job = lab.submit(lab.alice, "--mem=250M --job-name=carried", script);
    lab.await_file("ready");
    first.stop(Signal::SIGTERM).ok();
    let second = lab.trace(DAEMON);
    let report = lab.sh(lab.alice, &format!("oomtrace report {}", job.id)).ok();
    assert_says(&report, "\"carried\"");
    assert_says(&report, "is still running after");
    lab.write("back", "");

    let end = event(&second, job, "job_end", None);
    end.assert_near("memory.peak_bytes", 150, 1);
    end.assert(json!({"slurm.job_name": "carried", "oomtrace.complete": false}));
    assert!(
        end.rows("memory.history").iter().any(|it| it.number("used_bytes") > 140 << 20),
        "{end}"
    );
    let task = event(&second, job, "task_end", Some("batch"));
    task.assert(json!({"process.exit_code": 3}));
    task.assert_near("memory.peak_bytes", 150, 1);
    for (name, mib) in [("early", 150), ("workload", 80)] {
        task.row("commands", json!({"name": name, "count": 1})).assert_near("peak_bytes", mib, 1);
    }
    event(&second, job, "process_exit", Some("batch")).assert_near("memory.peak_bytes", 80, 1);
}

fn a_job_that_ends_while_no_daemon_runs_keeps_what_was_seen(lab: &Lab) {
    let first = lab.trace(DAEMON);
    let job = lab.submit(lab.alice, "--mem=200M", "workload touch 90 mark ready await gone");
    lab.await_file("ready");
    first.stop(Signal::SIGTERM).ok();
    lab.write("gone", "");
    job.wait();

    let second = lab.trace(DAEMON);
    let end = event(&second, job, "job_end", None);
    end.assert(json!({"event.end": null, "oomtrace.complete": false}));
    end.assert_near("memory.peak_bytes", 90, 1);
    let report = lab.sh(lab.alice, &format!("oomtrace report {}", job.id)).ok();
    assert_says(&report, "workload");
    assert_says(&report, "not safe to ask for less");
    assert_lacks(&report, "ran for");
}

fn a_crash_loses_only_the_time_since_the_last_checkpoint(lab: &Lab) {
    let first = lab.trace(DAEMON);
    let script = "workload touch 120; srun workload mark ready await saved; workload await back";
    let job = lab.submit(lab.alice, "--mem=200M", script);
    lab.await_file("ready");
    let of_step = format!(r#""job_id":{},"#, job.id);
    let is_saved = |text: String| text.split(&of_step).any(|rest| rest.contains(r#""step":"0""#));
    wait_for("a checkpoint", || is_saved(lab.read("state/running.json")).then_some(()));
    lab.write("saved", "");
    event(&first, job, "step_end", Some("0"));
    lab.sh(lab.root, "sleep 1").ok();
    first.stop(Signal::SIGKILL);

    let second = lab.trace(DAEMON);
    lab.write("back", "");
    event(&second, job, "job_end", None).assert_near("memory.peak_bytes", 120, 1);
    let again = second.events(json!({"slurm.job_id": job.id, "slurm.step": "0"}));
    assert!(again.is_empty(), "the step ended twice: {again:?}");
}

fn a_process_older_than_the_tracer_ends_with_what_it_held(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=200M", "workload touch 100 mark ready await traced; :");
    lab.await_file("ready");
    let late = lab.trace("watch --json --large 50M");
    lab.write("traced", "");
    let exit = event(&late, job, "process_exit", Some("batch"));
    exit.assert(json!({"process.pid": lab.marked("ready"), "oomtrace.complete": false}));
    exit.assert_near("memory.peak_bytes", 100, 0);
    let task = event(&late, job, "task_end", Some("batch"));
    task.row("commands", json!({"name": "workload"})).assert_near("peak_bytes", 100, 0);
}
