//! `oomtrace doctor`: whether a node works, and the remedy where it does not.

use oomtrace_tests::{Fields, Lab, Need, Setup, Value, assert_says, json, scenarios};

scenarios! {
    a_sound_node_passes_with_a_real_kill,
    a_user_is_told_that_it_takes_root,
    the_missing_line_is_named_by_doctor_and_by_watch:
        Setup::new().cgroup_conf("ConstrainRAMSpace=no").cgroup_conf("ConstrainSwapSpace=no"),
    an_include_with_a_glob_costs_no_check,
    a_kernel_in_lockdown_is_told_its_remedy: Setup::new().needs(Need::Lockdown).last(),
}

fn findings(lines: &str) -> Value {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn a_sound_node_passes_with_a_real_kill(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=50M", "workload touch 5 mark ready await done");
    lab.await_file("ready");
    let found = findings(&lab.sh(lab.root, "oomtrace doctor --json").ok());
    lab.write("done", "");
    job.wait();
    for check in ["probes", "test_kill", "cgroups", "job_limits", "task_cgroups"] {
        found.row("", json!({"check": check, "status": "ok"}));
    }
    // Its status depends on every job of the machine, and other labs are misconfigured on purpose.
    found.row("", json!({"check": "running_jobs"}));
}

fn a_user_is_told_that_it_takes_root(lab: &Lab) {
    let text = lab.sh(lab.alice, "oomtrace doctor").exits(1).stdout;
    assert_says(&text, "FAILED");
    assert_says(&text, "root");
}

fn the_missing_line_is_named_by_doctor_and_by_watch(lab: &Lab) {
    let remedy = "set ConstrainRAMSpace=yes in cgroup.conf";
    let job = lab.submit(lab.alice, "--mem=50M", "workload touch 5 mark ready await done");
    lab.await_file("ready");
    let found = findings(&lab.sh(lab.root, "oomtrace doctor --json --no-kill").exits(1).stdout);
    lab.write("done", "");
    job.state();
    found.row("", json!({"check": "job_limits", "status": "failed", "remedy": remedy}));
    found.row("", json!({"check": "running_jobs", "status": "warning"}));
    assert!(!found.rows("").iter().any(|it| it.text("check") == "test_kill"), "{found}");

    let start = lab.tracer().event(json!({"event.action": "tracer_start"}));
    assert_says(&start.at("notes").to_string(), remedy);
}

fn an_include_with_a_glob_costs_no_check(lab: &Lab) {
    lab.write("more.conf", "TaskPlugin=task/none\n");
    let doctor = "cp /run/lab/slurm.conf /run/lab/cgroup.conf .; echo 'Include more*' >>slurm.conf
                  SLURM_CONF=$PWD/slurm.conf oomtrace doctor --json --no-kill";
    let found = findings(&lab.sh(lab.root, doctor).stdout);
    for check in ["slurm_conf", "job_limits"] {
        found.row("", json!({"check": check, "status": "ok"}));
    }
}

fn a_kernel_in_lockdown_is_told_its_remedy(lab: &Lab) {
    let doctor_under = |mode| {
        lab.sh(lab.root, &format!("echo {mode} >/sys/kernel/security/lockdown")).ok();
        findings(&lab.sh(lab.root, "oomtrace doctor --json --no-kill").stdout)
    };
    let remedy = "boot it with lockdown=integrity";
    doctor_under("integrity").row("", json!({"check": "probes", "status": "ok"}));
    let found = doctor_under("confidentiality");
    assert_says(
        found.row("", json!({"check": "probes", "status": "failed"})).text("message"),
        remedy,
    );
    assert_says(&lab.sh(lab.root, "oomtrace watch").exits(2).stderr, remedy);
}
