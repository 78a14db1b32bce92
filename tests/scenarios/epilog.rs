//! The wrapper as Slurm's `TaskEpilog`.

use std::{path::Path, sync::LazyLock};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use oomtrace_tests::{Fields, Lab, Need, Setup, assert_lacks, assert_says, poll, scenarios};

scenarios! {
    a_kill_is_explained_once_beside_slurms_own_message: site(),
    a_kill_that_slurm_never_reports_is_explained: site(),
    like_kills_in_a_batch_script_get_one_explanation: site(),
    a_healthy_job_hears_nothing_and_starts_only_the_sites_epilog: site(),
    a_limit_full_of_tmpfs_costs_the_job_nothing_more: site(),
    a_stuck_daemon_is_waited_for_once_a_step: site().alone().needs(Need::Native),
}

const HEADLINE: &str = "out of memory.";

/// The lab has no `/etc` of its own. Its `oomtrace` notes each start, and an emulated guest, or a
/// busy machine, needs more time than a node does.
fn site() -> Setup {
    static WRAPPER: LazyLock<String> = LazyLock::new(|| {
        include_str!("../../packaging/task-epilog").replace("/etc/oomtrace/", "/run/lab/site-")
    });
    const NOTING: &str = r#"#!/bin/sh
echo >>"$SLURM_SUBMIT_DIR/starts"
OOMTRACE_EPILOG_WAIT_MS=${WAIT_MS-20000} exec /run/lab/bin/oomtrace "$@""#;
    Setup::new()
        .file("usr/libexec/oomtrace/task-epilog", WRAPPER.as_str())
        .file("usr/bin/oomtrace", NOTING)
        .file("site-task-epilog", "#!/bin/sh\necho >>\"$SLURM_SUBMIT_DIR/chained\"; exit 1")
        .slurm_conf("TaskEpilog=/run/lab/usr/libexec/oomtrace/task-epilog")
}

#[track_caller]
fn assert_explained_once(output: &str) {
    let unwrapped = output.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(unwrapped.matches(HEADLINE).count(), 1, "{output}");
}

fn a_kill_is_explained_once_beside_slurms_own_message(lab: &Lab) {
    let script = "[ $SLURM_PROCID = 2 ] || exec workload await killed
                  workload mark victim grow; : >killed";
    let (_, srun) = lab.srun("--mem=80M -n4", script);
    assert_explained_once(&srun.stderr);
    assert_says(&srun.stderr, &format!("workload (pid {}, task 2)", lab.read("victim")));
    // Slurm 20.11 counts each time that the limit was hit, so the number varies.
    assert_says(&srun.stderr, "error: Detected");
    assert_lacks(&srun.stderr, "\x1b");
    assert_eq!(srun.stdout, "");
}

fn a_kill_that_slurm_never_reports_is_explained(lab: &Lab) {
    let script = "[ $SLURM_PROCID = 0 ] && exit; workload await chained sleep 2 grow; exit 0";
    let srun = lab.srun("--mem=60M -n2", script).1.exits(0);
    assert_explained_once(&srun.stderr);
    assert_lacks(&srun.stderr, "Detected");
}

fn like_kills_in_a_batch_script_get_one_explanation(lab: &Lab) {
    let job = lab.sbatch("--mem=40M", "for round in 1 2 3; do workload grow | cat; done");
    assert_eq!(job.kills().len(), 3);
    assert_explained_once(&job.output());
}

fn a_healthy_job_hears_nothing_and_starts_only_the_sites_epilog(lab: &Lab) {
    let job = lab.sbatch("--mem=80M -n4", "srun workload touch 5");
    assert_eq!((job.state(), job.output()), ("COMPLETED".into(), String::new()));
    assert_eq!((lab.read("chained").len(), lab.read("starts").len()), (5, 0));
}

/// The victim frees its 2 MiB buffer. With much less, slurmstepd cannot fork any TaskEpilog.
fn a_limit_full_of_tmpfs_costs_the_job_nothing_more(lab: &Lab) {
    let script = "[ $SLURM_PROCID = 1 ] && exec workload mark bystander await chained sleep 3
                  workload await bystander
                  echo 500 >/proc/self/oom_score_adj; echo $$ $$ >>/run/lab/doomed
                  exec dd if=/dev/zero of=/dev/shm/full bs=2M";
    let (job, srun) = lab.srun("--mem=100M -n2", script);
    lab.sh(lab.root, "rm /dev/shm/full").ok();
    assert_explained_once(&srun.stderr);
    assert_says(&srun.stderr, "Detected");
    assert_lacks(&srun.stderr, "epilog");
    let kills = job.kills();
    let of_the_user: Vec<_> =
        kills.iter().filter(|kill| !kill.at("slurm.task").is_null()).collect();
    let [victim] = of_the_user[..] else { panic!("more than `dd` died: {of_the_user:?}") };
    assert_eq!(victim.text("process.name"), "dd");

    let cgroup = format!("{}{}", lab.node.memory_root(), victim.text("oom.cgroup"));
    let gone = poll(oomtrace_tests::PATIENCE, || (!Path::new(&cgroup).exists()).then_some(()));
    assert!(gone.is_some(), "{cgroup} remains");
}

fn a_stuck_daemon_is_waited_for_once_a_step(lab: &Lab) {
    let daemon = Pid::from_raw(lab.tracer().pid().cast_signed());
    // On cgroup v1 a task asks only if it lost a process itself, so each of them does.
    let step = "flock lock workload grow; echo >>killed
                until [ $(wc -l <killed) = 6 ]; do sleep 0.1; done";
    let script = format!("WAIT_MS=150 srun sh -c '{step}' 2>step.err; workload mark done await go");
    kill(daemon, Signal::SIGSTOP).unwrap();
    let job = lab.submit(lab.alice, "--mem=60M -n6", &script);
    let ended = poll(oomtrace_tests::PATIENCE, || lab.folder.join("done").exists().then_some(()));
    let starts = lab.read("starts").len();
    kill(daemon, Signal::SIGCONT).unwrap();
    assert_eq!((ended, starts), (Some(()), 1));
    assert_lacks(&lab.read("step.err"), HEADLINE);

    job.event("step_end", oomtrace_tests::json!({"slurm.step": "0"}));
    lab.write("go", "");
    assert_says(&job.wait().output(), HEADLINE);
    lab.sh(lab.root, &format!("rm /tmp/oomtrace-stuck.{}.0", job.id)).ok();
}
