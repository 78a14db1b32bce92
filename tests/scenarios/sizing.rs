//! The request for a job that lost no process holds all that the job needs, or there is none.

use oomtrace_tests::{Job, Lab, Need, Setup, assert_lacks, assert_says, json, scenarios};

scenarios! {
    the_page_tables_of_forked_readers_are_part_of_the_request: Setup::new().needs(Need::Native),
    the_stacks_of_thousands_of_threads_are_part_of_the_request: Setup::new().needs(Need::Native),
    full_sockets_are_part_of_the_request: Setup::new().needs(Need::CgroupV2),
    a_mapped_index_is_part_of_the_request_and_a_streamed_file_is_not,
    a_program_that_sizes_itself_from_the_limit_is_not_given_less: Setup::new().needs(Need::Native),
    a_job_that_ended_early_is_told_how_and_not_given_less,
    a_job_that_ran_out_of_time_is_not_given_less: Setup::new().needs(Need::Native),
    a_failure_under_ulimit_names_that_limit,
    one_node_of_two_is_no_ground_for_less: Setup::new().two_nodes(),
    steps_with_a_share_of_the_job_still_fit: Setup::new().needs(Need::Slurm(21, 8)),
    a_step_that_asks_for_its_own_memory_can_still_start,
    an_array_with_a_few_large_elements_gets_two_requests: Setup::new().needs(Need::Native),
}

const NO_LESS: &str = "not safe to ask for less";

/// Runs a script with ample memory and again with what it is told. Returns that request in MiB.
#[track_caller]
fn shrunk<'a>(lab: &'a Lab, options: &str, memory: &str, script: &str) -> (Job<'a>, u64) {
    let first = lab.sbatch(&format!("{options} {memory}"), script).assert_passed();
    let request = first.request();
    let mib = request.split_once('=').and_then(|(_, size)| size.strip_suffix('M')?.parse().ok());
    let Some(mib) = mib else { panic!("no request in:\n{}", first.told("report")) };
    lab.sbatch(&format!("{options} {request}"), script).assert_passed();
    (first, mib)
}

#[track_caller]
fn assert_not_shrunk(job: Job, reason: &str) {
    let report = job.told("report");
    assert_says(&report, reason);
    assert_says(&report, NO_LESS);
    assert_lacks(&report, "--mem");
    assert_eq!(job.request(), "");
}

fn the_page_tables_of_forked_readers_are_part_of_the_request(lab: &Lab) {
    let (job, mib) = shrunk(lab, "", "--mem=2000M", "workload touch 400 fork 128 sleep 3");
    assert!((600..800).contains(&mib), "{mib}");
    assert_says(&job.told("report"), "of kernel memory");
    assert_lacks(&job.told("report"), "With cache");
}

fn the_stacks_of_thousands_of_threads_are_part_of_the_request(lab: &Lab) {
    let (_, mib) = shrunk(lab, "", "--mem=2000M", "workload threads 4000 sleep 1");
    assert!(mib < 400, "{mib}");
}

fn full_sockets_are_part_of_the_request(lab: &Lab) {
    let (_, mib) = shrunk(lab, "", "--mem=2000M", "workload sockets 60 touch 20 sleep 2");
    assert!((100..400).contains(&mib), "{mib}");
}

fn a_mapped_index_is_part_of_the_request_and_a_streamed_file_is_not(lab: &Lab) {
    lab.sh(lab.alice, "dd if=/dev/zero of=index bs=1M count=80 conv=fsync").ok();
    let evict = "dd if=index iflag=nocache count=0";
    for (script, range) in [
        ("workload look-up index 8".into(), 100..140),
        (format!("{evict}; workload look-up index 8"), 100..140),
        (format!("{evict}; cat index >/dev/null"), 0..60),
    ] {
        let (job, mib) = shrunk(lab, "", "--mem=400M", &script);
        assert!(range.contains(&mib), "{script}: {}", job.told("report"));
    }
}

fn a_program_that_sizes_itself_from_the_limit_is_not_given_less(lab: &Lab) {
    lab.write(
        "Rows.java",
        "class Rows { public static void main(String[] a) { var rows = new byte[200][1 << 20]; } }",
    );
    let job = lab.sbatch("--mem=1400M", "java Rows.java").assert_passed();
    assert_not_shrunk(job, "java takes its heap as a part of the limit");
}

fn a_job_that_ended_early_is_told_how_and_not_given_less(lab: &Lab) {
    for (script, how) in [
        ("workload touch 10; exit 3", "exited with status 3"),
        ("sh -c 'kill -SEGV $$'; true", "SIGSEGV"),
        ("workload touch 10 no-such-verb; true", "workload failed"),
    ] {
        assert_not_shrunk(lab.sbatch("--mem=400M", script), how);
    }
    let job = lab.submit(
        lab.alice,
        "--mem=400M",
        "trap 'exit 0' TERM; workload mark begun await never & wait",
    );
    lab.await_file("begun");
    lab.sh(lab.alice, &format!("scancel {}", job.id)).ok();
    assert_not_shrunk(job.wait(), "SIGTERM");
}

fn a_job_that_ran_out_of_time_is_not_given_less(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=400M --time=5", "workload mark timed await never");
    lab.await_file("timed");
    lab.sh(lab.root, &format!("scontrol update JobId={} EndTime=now+1", job.id)).ok();
    assert_eq!(job.state(), "TIMEOUT");
    assert_not_shrunk(job.wait(), "SIGTERM");
}

fn a_failure_under_ulimit_names_that_limit(lab: &Lab) {
    let job = lab.sbatch("--mem=400M", "ulimit -v 102400; workload touch 200; true");
    let said = "workload failed under a ulimit -v of 100 MiB";
    assert_not_shrunk(job, said);
    assert_says(&job.told("explain"), said);
}

fn one_node_of_two_is_no_ground_for_less(lab: &Lab) {
    let script = "srun sh -c 'workload touch $((20 + 80 * SLURM_NODEID))'";
    let job = lab.sbatch("-N2 --mem=400M", script);
    for node in &lab.nodes {
        job.event("job_end", json!({"slurm.node": node}));
    }
    assert_says(&job.request(), "--mem=1");
    lab.sbatch(&format!("-N2 {}", job.request()), script).assert_passed();

    let of_one = format!(
        r#"oomtrace report {id} --json | grep '"node":"{}"' >one.jsonl; oomtrace report {id} --from one.jsonl"#,
        lab.nodes[0],
        id = job.id
    );
    let report = lab.sh(lab.alice, &of_one).ok();
    assert_says(&report, "Its other nodes may have needed more");
    assert_lacks(&report, "--mem");
}

fn steps_with_a_share_of_the_job_still_fit(lab: &Lab) {
    let script = "set -e; for i in 1 2; do srun --exact -n1 workload touch 60; done";
    // Slurm 22.05 cuts a limit down to the memory of the machine, and a guest has 1.5 GiB.
    let (job, mib) = shrunk(lab, "-n6", "--mem-per-cpu=200M", script);
    assert!((70..120).contains(&mib), "{mib}");
    assert_says(&job.told("report"), "gets only the share of its CPUs");
}

fn a_step_that_asks_for_its_own_memory_can_still_start(lab: &Lab) {
    let (job, mib) = shrunk(lab, "", "--mem=1000M", "srun --mem=500 workload touch 20");
    assert_eq!(mib, 500);
    assert_says(&job.told("report"), "its steps ask for 500 MiB themselves");
}

fn an_array_with_a_few_large_elements_gets_two_requests(lab: &Lab) {
    let script =
        "case $SLURM_ARRAY_TASK_ID in 3|4|9) workload touch 200;; *) workload touch 20;; esac";
    let run = |options: &str| {
        let submit = format!("sbatch --parsable --wait -o /dev/null {options} --wrap '{script}'");
        lab.job(lab.sh(lab.alice, &submit).ok().trim().parse().unwrap()).wait()
    };
    let report = run("--array=0-11 --mem=400M").told("report");
    let small = report.split_once("Submit them with ").and_then(|it| it.1.split(',').next());
    assert!(matches!(small, Some("--mem=60M" | "--mem=70M")), "{report}");
    let large = report.lines().map(str::trim).find(|line| line.starts_with("--array="));
    assert_eq!(large, Some("--array=3-4,9 --mem=250M"), "{report}");
    run(large.unwrap());
    run(&format!("--array=0-2,5-8,10-11 {}", small.unwrap()));
}
