//! A tracer that starts while jobs run.

use oomtrace_tests::{Fields, Lab, MIB, json, scenarios};

scenarios! {
    a_running_job_is_picked_up_and_marked_incomplete,
}

fn a_running_job_is_picked_up_and_marked_incomplete(lab: &Lab) {
    lab.write(
        "task",
        "[ $SLURM_PROCID = 0 ] && exec workload touch 30 mark 0 await killed
         workload touch 20 mark 1 await traced grow; : >killed",
    );
    let job = lab.submit(lab.alice, "--mem=120M -n2 --job-name=early", "srun sh task");
    lab.await_file("0");
    lab.await_file("1");
    let late = lab.trace("watch --json");
    lab.write("traced", "");
    job.wait();

    let event = |action| late.event(json!({"event.action": action, "slurm.job_id": job.id}));
    let kill = event("oom_kill");
    kill.assert(json!({
        "slurm.step": "0", "slurm.task": 1, "slurm.job_name": "early",
        "user.id": lab.alice.uid.to_string(), "process.executable": "/run/lab/bin/workload",
        "oom.level": "job", "oom.cause": "one_process", "oom.limit_bytes": 120 * MIB,
    }));
    kill.row("oom.tasks", json!({"step": "0", "task": 0})).assert_near("used_bytes", 30, 0);
    event("job_end").assert(json!({"oomtrace.complete": false, "event.start": null}));
    job.end().assert(json!({"oomtrace.complete": true}));
}
