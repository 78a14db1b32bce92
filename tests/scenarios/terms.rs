//! The option that a killed job is told to use gives the limit that was meant, at any site.

use oomtrace_tests::{Fields, Job, Lab, MIB, Need, Setup, assert_says, json, scenarios};

scenarios! {
    a_job_keeps_its_own_option,
    a_job_does_not_take_the_option_that_it_inherited,
    a_component_is_not_given_the_figure_of_the_first: Setup::new().two_nodes(),
    a_request_that_slurm_rewrote_is_replaced: Setup::new().slurm_conf("MaxMemPerCPU=100"),
    a_limit_below_the_request_is_allowed_for: Setup::new().cgroup_conf("AllowedRAMSpace=75"),
    a_steps_own_option_is_replaced_on_its_srun,
    a_request_is_no_more_than_the_node_gives_to_jobs: Setup::new().node("RealMemory=400 MemSpecLimit=150").needs(Need::Native),
}

/// Follows a killed job's advice, and checks the limit that this gives and that it is enough.
#[track_caller]
fn follow(lab: &Lab, killed: Job, options: &str, script: &str) -> String {
    let (before, request) = (killed.kill().number("oom.limit_bytes") / MIB, killed.request());
    let again = lab.sbatch(&format!("{options} {request}"), script).assert_passed();
    again.end().assert_between("memory.limit_bytes", before * 3 / 2, before * 5);
    request
}

fn a_job_keeps_its_own_option(lab: &Lab) {
    let script = "workload doomed touch 110";
    for (memory, option) in [("--mem=80M", "--mem="), ("--mem-per-cpu=20M", "--mem-per-cpu=")] {
        let killed = lab.sbatch(&format!("-c4 {memory}"), script);
        assert!(follow(lab, killed, "-c4", script).starts_with(option));
    }
}

fn a_job_does_not_take_the_option_that_it_inherited(lab: &Lab) {
    let script = "workload doomed touch 110";
    // The outer job has DefMemPerCPU.
    let outer =
        lab.sbatch("", &format!("sbatch --parsable -o /dev/null --mem=80M --wrap '{script}'"));
    let inner = lab.job(outer.output().trim().parse().unwrap()).wait();
    assert!(follow(lab, inner, "", script).starts_with("--mem="));
}

fn a_component_is_not_given_the_figure_of_the_first(lab: &Lab) {
    let script = "srun --het-group=1 workload doomed touch 110";
    let run = |memory: &str| {
        let first = lab.submit(lab.alice, &format!("--mem=40M : {memory}"), script).wait();
        lab.job(first.id + 1).wait()
    };
    let killed = run("--mem=80M");
    killed.kill().assert(json!({"oom.limit_bytes": 80 * MIB}));
    assert!(run(&killed.request()).kills().is_empty());
}

fn a_request_that_slurm_rewrote_is_replaced(lab: &Lab) {
    let script = "workload doomed touch 230";
    let killed = lab.sbatch("--mem-per-cpu=200M", script);
    assert_says(&killed.told("explain"), "in place of --mem-per-cpu");
    follow(lab, killed, "", script);
}

fn a_limit_below_the_request_is_allowed_for(lab: &Lab) {
    let script = "workload doomed touch 150";
    follow(lab, lab.sbatch("--mem=120M", script), "", script);
    let ample = lab.sbatch("--mem=800M", script).assert_passed();
    lab.sbatch(&ample.request(), script).assert_passed();
}

fn a_steps_own_option_is_replaced_on_its_srun(lab: &Lab) {
    let script = |option: &str| format!("srun -c2 {option} workload doomed touch 70");
    let killed = lab.sbatch("-c2 --mem-per-cpu=200M", &script("--mem-per-cpu=25M"));
    let told = killed.told("explain");
    assert_says(&told, "on the step's srun, in place of its own memory option");
    assert_says(&told, "The job has room for that.");
    assert_eq!(killed.request(), "");
    let option = told.split_whitespace().find(|word| word.starts_with("--mem")).unwrap();
    lab.sbatch("-c2 --mem-per-cpu=200M", &script(option)).assert_passed();
}

fn a_request_is_no_more_than_the_node_gives_to_jobs(lab: &Lab) {
    let script = "workload doomed touch 180";
    assert_eq!(follow(lab, lab.sbatch("--mem=150M", script), "", script), "--mem=250M");
    let hopeless = lab.sbatch("--mem=250M", "workload grow");
    assert_says(&hopeless.told("explain"), "a job can have only 250 MiB on this node");
    assert_eq!(hopeless.request(), "");
}
