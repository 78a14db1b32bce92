//! Deaths that look like a kill for memory, and are never called one.

use std::fs;

use oomtrace_tests::{Fields, Job, Lab, Need, Setup, assert_says, json, scenarios};

scenarios! {
    scancel_is_a_signal_from_slurmstepd,
    a_time_limit_is_a_signal_from_slurmstepd,
    kill_9_names_its_sender,
    a_refusal_under_ulimit_v_is_an_ordinary_exit,
    slurms_own_over_memory_kill_is_a_signal_from_slurmstepd: Setup::new()
        .slurm_conf("JobAcctGatherParams=OverMemoryKill")
        .slurm_conf("JobAcctGatherFrequency=task=1")
        .cgroup_conf("ConstrainRAMSpace=no")
        .cgroup_conf("ConstrainSwapSpace=no"),
    a_process_that_was_already_dying_is_no_victim: Setup::new().needs(Need::CgroupV1),
}

/// It ignores Slurm's first, polite signal.
const STUBBORN: &str = "trap '' TERM; exec workload mark pid touch 80 sleep 140";

fn assert_slurm_killed_it(job: Job, lab: &Lab) {
    job.wait().end().assert(json!({"oom_kills": 0}));
    job.event("process_exit", json!({"process.pid": lab.marked("pid")})).assert(json!({
        "exit.signal": 9, "exit.sender.kind": "process", "exit.sender.name": "slurmstepd",
    }));
}

fn scancel_is_a_signal_from_slurmstepd(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=100M", STUBBORN);
    lab.marked("pid");
    lab.sh(lab.alice, &format!("scancel {}", job.id)).ok();
    assert_slurm_killed_it(job, lab);
}

fn a_time_limit_is_a_signal_from_slurmstepd(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=100M --time=1", STUBBORN);
    lab.marked("pid");
    lab.sh(lab.root, &format!("scontrol update JobId={} EndTime=now+5", job.id)).ok();
    assert_eq!(job.state(), "TIMEOUT");
    assert_slurm_killed_it(job, lab);
}

fn slurms_own_over_memory_kill_is_a_signal_from_slurmstepd(lab: &Lab) {
    let job = lab.sbatch("--mem=40M", STUBBORN);
    assert_says(&job.output(), "memory limit");
    assert_slurm_killed_it(job, lab);
}

fn kill_9_names_its_sender(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "workload touch 50 mark pid sleep 100");
    let mut kill = lab.spawn(lab.alice, &format!("exec /bin/kill -9 {}", lab.marked("pid")));
    kill.wait().ok();
    job.wait().end().assert(json!({"oom_kills": 0}));
    job.event("process_exit", json!({"process.pid": lab.marked("pid")})).assert(json!({
        "exit.signal": 9, "exit.sender.kind": "process", "exit.sender.name": "kill",
        "exit.sender.pid": kill.pid(), "exit.sender.user.id": lab.alice.uid.to_string(),
    }));
}

fn a_refusal_under_ulimit_v_is_an_ordinary_exit(lab: &Lab) {
    let job = lab.sbatch("--mem=100M", "ulimit -v 60000; exec workload grow");
    assert_says(&job.output(), "ENOMEM");
    job.task_end("batch", 0).assert(json!({"process.exit_code": 1, "oom_kills": 0}));
}

/// The freezer of cgroup v1 holds a process even after SIGKILL. The kernel then picks it, finds it
/// dying, and marks it as a victim without killing it.
fn a_process_that_was_already_dying_is_no_victim(lab: &Lab) {
    let job = lab.submit(
        lab.alice,
        "--mem=100M",
        "workload touch 70 mark dying sleep 100 &
         workload await frozen touch 40",
    );
    let dying = lab.marked("dying");
    let freezer = "/run/cgroup/freezer/dying";
    let freeze = format!(
        "set -e; mkdir {freezer}; cd {freezer}; echo {dying} >cgroup.procs
         until grep -q FROZEN freezer.state; do echo FROZEN >freezer.state; done
         kill -9 {dying}"
    );
    lab.sh(lab.root, &freeze).ok();
    lab.write("frozen", "");
    let exit = job.event("process_exit", json!({"process.pid": dying}));
    fs::write(format!("{freezer}/freezer.state"), "THAWED").unwrap();

    exit.assert(json!({"exit.signal": 9, "exit.sender.kind": "process"}));
    job.wait().end().assert(json!({"oom_kills": 0}));
}
