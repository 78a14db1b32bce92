//! What `explain` tells a job's owner, and what it keeps from anyone else.

use oomtrace_tests::{
    Fields, Lab, Output, Setup, User, Value, assert_lacks, assert_says, json, scenarios,
};

scenarios! {
    the_owner_learns_what_died_and_that_the_script_carried_on,
    another_users_job_is_answered_as_an_unknown_one,
    a_jobs_output_or_a_pasted_message_names_the_job,
    a_job_is_cleared_only_once_it_has_ended,
    a_cancelled_job_is_not_said_to_have_run_out_of_memory,
    a_node_that_never_ran_the_job_says_where_to_ask,
    anyone_can_have_a_kernel_log_explained,
    logs_of_two_nodes_give_one_answer: Setup::new().two_nodes(),
}

#[track_caller]
fn explain(lab: &Lab, user: User, arguments: impl std::fmt::Display) -> Output {
    lab.sh(user, &format!("oomtrace explain {arguments}"))
}

fn the_owner_learns_what_died_and_that_the_script_carried_on(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload mark victim grow | cat");
    let answer = explain(lab, lab.alice, job.id).ok();
    for phrase in [
        &format!("workload (pid {}, task 0) was killed", lab.read("victim")),
        "The job's limit of 60 MiB was full",
        "workload mark victim grow",
        "Started by: slurm_script",
        "The batch script carried on and exited with status 0",
        "--mem=180M",
    ] {
        assert_says(&answer, phrase);
    }
    assert!(
        answer.lines().all(|line| line.chars().count() <= 80 && !line.contains('\x1b')),
        "{answer}"
    );

    let line = explain(lab, lab.alice, format!("--json StepId={}.batch", job.id)).ok();
    line.parse::<Value>()
        .unwrap()
        .assert(json!({"event.action": "oom_kill", "slurm.job_id": job.id}));
    assert_says(&explain(lab, lab.alice, "").ok(), &job.id.to_string());
    let advised =
        lab.sh(lab.alice, &format!("OOMTRACE_ADVICE='Use -p big.' oomtrace explain {}", job.id));
    assert_says(&advised.ok(), "Use -p big.");
}

fn another_users_job_is_answered_as_an_unknown_one(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload grow");
    for command in ["explain", "report", "explain --json", "report --json"] {
        let ask = |id: u32| {
            let output = lab.sh(lab.bob, &format!("oomtrace {command} {id}")).exits(3);
            (output.stdout + &output.stderr).replace(&id.to_string(), "ID")
        };
        assert_eq!(ask(job.id), ask(job.id / 1000 * 1000 + 999));
    }
    assert_lacks(&explain(lab, lab.bob, "").stdout, &job.id.to_string());
    assert_says(&explain(lab, lab.root, job.id).ok(), "out of memory");
}

fn a_jobs_output_or_a_pasted_message_names_the_job(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "srun workload grow");
    let id = job.id;
    for script in [
        format!("oomtrace explain {id}.out"),
        format!("sed 's/^/0: /; s/$/\\r/' {id}.out | oomtrace explain -"),
        format!("oomtrace explain \"$(grep Detected {id}.out)\""),
        format!("echo silence >slurm-{id}.out; oomtrace explain slurm-{id}.out"),
    ] {
        assert_says(&lab.sh(lab.alice, &script).ok(), &format!("Job {id} step 0"));
    }
    assert_says(&explain(lab, lab.alice, "missing.out").exits(2).stderr, "is not a file");
    assert_says(&explain(lab, lab.alice, "/dev/null").exits(3).stdout, "names no job");
}

fn a_job_is_cleared_only_once_it_has_ended(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "srun true; workload mark started await go");
    lab.await_file("started");
    job.step_end("0");
    assert_says(&explain(lab, lab.alice, job.id).exits(3).stdout, "still running");
    explain(lab, lab.alice, format!("{}.0", job.id)).exits(1);

    lab.write("go", "");
    let answer = explain(lab, lab.alice, job.wait().id).exits(1).stdout;
    assert_says(
        &answer,
        &format!("Nothing was killed for memory in job {} on {}", job.id, lab.nodes[0]),
    );
    assert_lacks(&answer, "SIG");
}

fn a_cancelled_job_is_not_said_to_have_run_out_of_memory(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "exec workload mark started await never");
    lab.await_file("started");
    lab.sh(lab.alice, &format!("scancel {}", job.id)).ok();
    let answer = explain(lab, lab.alice, job.wait().id).exits(1).stdout;
    assert_says(&answer, "died of SIGTERM from slurmstepd");
    assert_says(&answer, "scancel");
}

fn a_node_that_never_ran_the_job_says_where_to_ask(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload grow");
    // A login node has another name, and no daemon.
    let login = format!(
        "unshare --mount --uts sh -c 'hostname login; mount -t tmpfs none /run/oomtrace
         setpriv --reuid={0} --regid={0} --clear-groups oomtrace explain {1}'",
        lab.alice.uid, job.id
    );
    let answer = lab.sh(lab.root, &login).exits(3).stdout;
    let command = answer.lines().last().unwrap().trim();
    assert_eq!(command, format!("srun -w {} oomtrace explain {}", lab.nodes[0], job.id));
    assert_says(&lab.sh(lab.alice, command).ok(), "The job's limit of 60 MiB was full");
}

fn anyone_can_have_a_kernel_log_explained(lab: &Lab) {
    let pid = lab.sbatch("--mem=60M", "workload grow").kill().number("process.pid");
    // The kernel's other lines about a kill are rate limited.
    lab.sh(lab.root, &format!("dmesg | grep 'Killed process {pid} ' >log")).ok();
    assert_says(&explain(lab, lab.bob, "--kernel-log log").ok(), &format!("workload (pid {pid})"));
    let line = explain(lab, lab.bob, "--json --kernel-log - <log").ok();
    line.parse::<Value>().unwrap().assert(json!({"process.pid": pid}));
    assert_says(&explain(lab, lab.bob, "--kernel-log /dev/null").exits(3).stdout, "Cannot tell");
    assert_says(&explain(lab, lab.bob, "--kernel-log gone").exits(2).stderr, "cannot read gone");
}

fn logs_of_two_nodes_give_one_answer(lab: &Lab) {
    let (job, _) = lab.srun(
        "--mem=80M -N2 -n2",
        "[ $SLURM_PROCID = 0 ] && exec workload touch 30 mark ready await killed
         workload await ready grow; : >killed",
    );
    let [spared, victims] = [&lab.nodes[0], &lab.nodes[1]];
    lab.sh(lab.root, "mkdir logs").ok();
    for node in [spared, victims] {
        job.event("job_end", json!({"slurm.node": node}));
        let events = lab.tracer().events(json!({"slurm.job_id": job.id, "slurm.node": node}));
        let lines = events
            .iter()
            .rev()
            .map(|event| format!("Jan  2 03:04:05 {node} oomtrace[7]: {event}\n"));
        lab.write(&format!("logs/{node}"), &lines.collect::<String>());
    }
    lab.sh(lab.root, &format!("gzip -k logs/{victims}")).ok();

    let answer = explain(lab, lab.bob, format!("--from logs {}", job.id)).ok();
    assert_says(
        &answer,
        &format!(
            "step 0 on {victims}: workload (pid {}, task 1)",
            job.kill().number("process.pid")
        ),
    );
    assert!(
        answer.lines().any(|line| line.starts_with(&format!("  {spared} ")) && line.contains('%')),
        "{answer}"
    );
    assert_lacks(&answer, "in all");

    let half = explain(lab, lab.bob, format!("{} --from logs/{spared}", job.id)).exits(1).stdout;
    assert_says(
        &half,
        &format!("Heard only from {spared}. Nothing is known of 1 of the job's 2 nodes"),
    );
    let report = lab.sh(lab.bob, &format!("oomtrace report {} --from logs", job.id)).ok();
    assert_says(&report, &format!("on {spared} and {victims}"));
    assert_says(&explain(lab, lab.bob, "--from logs").ok(), "alice workload one process 1 1");

    lab.sh(lab.root, &format!("chmod 600 logs/{victims}*")).ok();
    let blind = explain(lab, lab.bob, format!("{} --from logs", job.id)).exits(3).stdout;
    assert_says(&blind, &format!("Could not read all of logs/{victims} and"));
}
