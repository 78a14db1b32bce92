//! Job scripts and workflows that follow docs/scripts.md as it is written.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use oomtrace_tests::{Fields, Job, Lab, Need, Setup, assert_lacks, assert_says, json, scenarios};

scenarios! {
    // Where a neighbour preempts a probe and its twin, no job gets an all-clear.
    a_script_with_no_kill_keeps_its_status_and_hears_nothing: Setup::new().alone(),
    a_kill_gives_137_however_the_script_ends,
    a_cancelled_job_stays_cancelled,
    an_element_or_attempt_does_not_fail_for_the_kill_of_another: Setup::new().alone(),
    a_script_that_cannot_find_oomtrace_says_so,
    a_script_that_cannot_ask_or_was_not_watched_says_so: Setup::new().without_daemon().alone(),
    a_job_with_other_nodes_is_not_cleared: Setup::new().two_nodes(),
    a_check_between_stages_stops_the_script: Setup::new().alone(),
    the_released_line_still_fails_a_job_whose_child_was_killed,
    a_killed_job_passes_with_the_request_that_it_is_given,
    snakemake_retries_with_more_memory_until_the_rule_passes: Setup::new()
        .needs(Need::Native)
        // Snakemake polls with squeue, which must remember jobs that have ended.
        .slurm_conf("MinJobAge=600"),
}

const MANUAL: &str = include_str!("../../docs/scripts.md");
/// `cargo xtask test` installs it here, where every user can run it.
const SNAKEMAKE: &str = "/var/cache/oomtrace-tests/snakemake/bin";
/// What the manual of 0.1.0 gave for the end of a script.
const RELEASED_LINE: &str =
    r#"if why=$(oomtrace explain "$SLURM_JOB_ID"); then echo "$why" >&2; exit 137; fi"#;
const SHELLS: [&str; 3] = ["sh", "bash", "bash -ue"];
const EXPLANATION: &str = "The job's limit of 60 MiB was full";
const CANNOT_TELL: &str = "oomtrace: cannot tell whether job";

/// The manual's first block of code that has this phrase.
fn example(phrase: &str) -> &'static str {
    let mut blocks = MANUAL.split("```").skip(1).step_by(2);
    blocks.find(|block| block.contains(phrase)).expect(phrase).split_once('\n').unwrap().1
}

/// Submits a batch script that begins with the manual's line.
fn submit<'a>(lab: &'a Lab, shell: &str, options: &str, body: &str) -> Job<'a> {
    lab.write("job.sh", &format!("#!/bin/{shell}\n{}{body}\n", example("trap")));
    let sbatch = format!("sbatch --parsable -o %j.out --mem=60M {options} job.sh");
    lab.job(lab.sh(lab.alice, &sbatch).ok().trim().parse().unwrap())
}

/// Waits for the job's end, and holds it to the status that Slurm has for it.
#[track_caller]
fn output_of(lab: &Lab, job: Job, status: u8) -> String {
    // Slurm puts a status of its own on a batch step in which it noticed a kill.
    if job.state() == "OUT_OF_MEMORY" {
        job.task_end("batch", 0).assert(json!({"process.exit_code": status}));
    } else {
        let record = lab.sh(lab.alice, &format!("scontrol show job {}", job.id)).ok();
        assert_says(&record, &format!(" ExitCode={status}:0"));
    }
    job.output()
}

fn a_script_with_no_kill_keeps_its_status_and_hears_nothing(lab: &Lab) {
    let endings = [("workload touch 5", 0), ("sh -c 'exit 7'", 7), ("exit 3; true", 3)];
    let jobs =
        SHELLS.map(|shell| endings.map(|(body, status)| (submit(lab, shell, "", body), status)));
    for (job, status) in jobs.into_iter().flatten() {
        assert_eq!(output_of(lab, job, status), "");
    }
}

fn a_kill_gives_137_however_the_script_ends(lab: &Lab) {
    let endings = ["workload grow | cat", "workload grow || exit 1", "workload grow; true"];
    // A guest has memory for one shell's jobs at a time.
    let start = |shell| endings.map(|body| submit(lab, shell, "-e %j.err", body));
    for job in SHELLS.into_iter().flat_map(start) {
        assert_eq!(output_of(lab, job, 137), "");
        assert_says(&lab.read(&format!("{}.err", job.id)), EXPLANATION);
    }

    let task = example("process ").split("\"\"\"").nth(1).unwrap().replace(r"\$", "$");
    lab.write("task", &task.replace("big", "workload grow"));
    assert_says(&output_of(lab, lab.sbatch("--mem=60M", "bash -ue task"), 137), EXPLANATION);
}

fn a_cancelled_job_stays_cancelled(lab: &Lab) {
    for shell in SHELLS {
        let job = submit(lab, shell, "", "workload mark $SLURM_JOB_ID await never");
        lab.await_file(&job.id.to_string());
        lab.sh(lab.alice, &format!("scancel {}", job.id)).ok();
        assert_eq!(job.wait().state(), "CANCELLED");
        assert_lacks(&job.output(), "memory");
    }
}

fn an_element_or_attempt_does_not_fail_for_the_kill_of_another(lab: &Lab) {
    let explain = |id: String| lab.sh(lab.alice, &format!("oomtrace explain {id}"));
    // The last element has the array's id for its own.
    let body = format!(
        "if [ $SLURM_ARRAY_TASK_ID = 0 ]; then workload grow; : >killed; exit; fi
         workload await killed
         {RELEASED_LINE}"
    );
    let array = submit(lab, "sh", "--array=0-1", &body).wait();
    assert_eq!((array.state(), array.output()), ("COMPLETED".into(), String::new()));
    explain(array.id.to_string()).ok();
    explain(format!("{}_1", array.id)).exits(1);

    let body = format!(
        "if [ -z \"$SLURM_RESTART_COUNT\" ]; then workload grow; exec workload mark first await never; fi
         {RELEASED_LINE}"
    );
    let job = submit(lab, "bash", "--requeue --open-mode=truncate", &body);
    lab.await_file("first");
    job.requeue();
    job.event("job_end", json!({"slurm.restart_count": 1}));
    assert_eq!(output_of(lab, job, 0), "");
    assert_says(&explain(job.id.to_string()).ok(), "was killed");
    assert_says(&lab.sh(lab.alice, &format!("oomtrace report {}", job.id)).ok(), "Attempt 1:");
}

/// Runs a script that passes and one that fails in each shell. Once all have started, `meanwhile`
/// happens, and then they run `last` and exit. Each must keep its status and be told the phrases.
fn assert_told(lab: &Lab, last: &str, meanwhile: impl FnOnce(), phrases: &[&str]) {
    let start = |shell, status| {
        let body = format!("workload mark $SLURM_JOB_ID await go-$SLURM_JOB_ID\n{last}");
        (submit(lab, shell, "", &format!("{body}\nexit {status}")), status)
    };
    let jobs = SHELLS.map(|shell| [0, 7].map(|status| start(shell, status))).concat();
    jobs.iter().for_each(|(job, _)| lab.await_file(&job.id.to_string()));
    meanwhile();
    jobs.iter().for_each(|(job, _)| lab.write(&format!("go-{}", job.id), ""));
    for (job, status) in jobs {
        let output = output_of(lab, job, status);
        phrases.iter().for_each(|phrase| assert_says(&output, phrase));
    }
}

fn a_script_that_cannot_find_oomtrace_says_so(lab: &Lab) {
    assert_told(lab, "PATH=/nowhere", || (), &["oomtrace:", "not found"]);
}

fn a_script_that_cannot_ask_or_was_not_watched_says_so(lab: &Lab) {
    assert_told(lab, "", || (), &[CANNOT_TELL, "no daemon listens"]);

    let mut daemon = None;
    let start = || daemon = Some(lab.trace("daemon --json --state-dir state"));
    assert_told(lab, "", start, &[CANNOT_TELL, "was not watched throughout"]);

    let daemon = daemon.unwrap();
    let signal = |signal| kill(Pid::from_raw(daemon.pid().cast_signed()), signal).unwrap();
    assert_told(lab, "", || signal(Signal::SIGSTOP), &[CANNOT_TELL, "did not answer in time"]);
    signal(Signal::SIGCONT);
    daemon.stop(Signal::SIGTERM).ok();
}

fn a_job_with_other_nodes_is_not_cleared(lab: &Lab) {
    let output = output_of(lab, submit(lab, "sh", "-N2", "srun true"), 0);
    assert_says(&output, "only this one of its nodes can be asked");
}

fn a_check_between_stages_stops_the_script(lab: &Lab) {
    let script = "set -e; oomtrace explain --check; echo first; workload grow | cat
                  oomtrace explain --check; echo second";
    let output = output_of(lab, lab.sbatch("--mem=60M", script), 137);
    assert!(output.starts_with("first\n") && !output.ends_with("second\n"), "{output}");

    assert_says(&lab.sh(lab.alice, "oomtrace explain --check").exits(2).stderr, "not a Slurm job");
    assert_says(&lab.sh(lab.alice, "oomtrace explain --check --user 0").exits(2).stderr, "--user");
}

fn the_released_line_still_fails_a_job_whose_child_was_killed(lab: &Lab) {
    for shell in ["sh", "bash -ue"] {
        for (work, status) in [("workload grow", 137), ("workload touch 5", 0)] {
            lab.write("task", &format!("{work} | cat\n{RELEASED_LINE}"));
            let output = output_of(lab, lab.sbatch("--mem=60M", &format!("{shell} task")), status);
            assert_eq!(output.contains("The job's limit"), status != 0, "{output}");
        }
    }
}

fn a_killed_job_passes_with_the_request_that_it_is_given(lab: &Lab) {
    let body = "#SBATCH --mem=60M -o %j.out\nworkload doomed touch 70";
    lab.write("job.sh", &format!("#!/bin/sh\n{body}\n"));
    let run = |sbatch: &str| {
        let answer = lab.sh(lab.alice, sbatch).ok();
        lab.job(answer.split_whitespace().last().unwrap().parse().unwrap()).wait()
    };
    let killed = run("sbatch job.sh");
    killed.kill();
    let again = run(&example("--request").replace("123", &killed.id.to_string()));
    assert_eq!((again.state(), again.kills()), ("COMPLETED".into(), Vec::new()));
}

fn snakemake_retries_with_more_memory_until_the_rule_passes(lab: &Lab) {
    // The executor drops SLURM_CONF before its srun. No other scenario shares this lab's mounts.
    lab.sh(lab.root, "mount --bind /run/lab /etc/slurm").ok();
    lab.write("big", "#!/bin/sh\nworkload doomed touch 450 && seq 5\n");
    lab.write("Snakefile", example("rule "));
    // The lab keeps no accounts for sacct, and has no patience for the usual 40 s between polls.
    let command = format!(
        "PATH={SNAKEMAKE}:$PWD:$PATH {} --slurm-status-command squeue \
         --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1",
        example("--executor").trim()
    );
    let snakemake = lab.sh(lab.alice, &command);
    let logs = lab.sh(lab.alice, "cat .snakemake/slurm_logs/*/*.log").stdout;
    assert_eq!(snakemake.code, 0, "{snakemake}{logs}");
    assert!(lab.read("result").starts_with("5 "), "{}", lab.read("result"));
    assert_says(&logs, "was killed");
    assert_says(&logs, "limit of 400 MiB was full");
}
