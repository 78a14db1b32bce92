//! Jobs that come near their limit, or lose time to it.

use oomtrace_tests::{Fields, Job, Lab, MIB, Need, Setup, Value, assert_says, json, scenarios};

scenarios! {
    a_job_is_warned_once_when_it_nears_its_limit,
    a_job_whose_only_large_memory_is_cache_has_a_small_peak_and_no_warning,
    a_job_that_thrashes_its_cache_is_reported_though_nothing_dies,
    a_job_that_crawls_against_memory_high_is_reported_though_nothing_dies:
        Setup::new().needs(Need::CgroupV2).cgroup_conf("AllowedRAMSpace=300"),
    a_job_lives_on_in_swap: with_swap(),
    a_job_that_fills_its_swap_too_is_killed: with_swap(),
}

fn with_swap() -> Setup {
    Setup::new().needs(Need::Swap).cgroup_conf("AllowedSwapSpace=100")
}

fn a_job_is_warned_once_when_it_nears_its_limit(lab: &Lab) {
    let job = lab.sbatch("--mem=200M", "workload touch 184 free touch 184");
    let warnings = job.events("near_limit");
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    warnings[0].assert(json!({"memory.limit_bytes": 200 * MIB}));
    warnings[0].assert_between("memory.used_bytes", 180, 184 + 5);
    job.end().assert(json!({"oom_kills": 0}));
}

fn a_job_whose_only_large_memory_is_cache_has_a_small_peak_and_no_warning(lab: &Lab) {
    let job =
        lab.sbatch("--mem=80M", "dd if=/dev/zero of=file bs=1M count=120 conv=fsync; rm file");
    job.end().assert_near("memory.peak_bytes", 1, 1);
    job.end().assert_between("memory.peak_with_cache_bytes", 65, 84);
    for action in ["near_limit", "slowdown", "oom_kill"] {
        assert_eq!(job.events(action).first(), None);
    }
}

fn slowdown_of(job: Job, lab: &Lab) -> Value {
    let pid = lab.marked("started");
    let slowdown = job.event("slowdown", json!({}));
    // slurmstepd is throttled with its job, and could take a minute to pass on an scancel.
    lab.sh(lab.alice, &format!("kill -9 {pid}")).ok();
    job.wait().end().assert(json!({"oom_kills": 0}));
    slowdown
}

fn a_job_that_thrashes_its_cache_is_reported_though_nothing_dies(lab: &Lab) {
    let job = lab.submit(
        lab.alice,
        "--mem=80M",
        "dd if=/dev/zero of=file bs=1M count=60 conv=fsync
         workload touch 40 mark started reread file 40",
    );
    let slowdown = slowdown_of(job, lab);
    slowdown.assert(json!({"slowdown.cause": "cache_thrashing", "memory.limit_bytes": 80 * MIB}));
    assert!(slowdown.number("slowdown.reread_bytes") > 0);
}

fn a_job_that_crawls_against_memory_high_is_reported_though_nothing_dies(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "workload touch 40 mark started grow");
    slowdown_of(job, lab).assert(json!({
        "slowdown.cause": "memory_high", "slowdown.high_bytes": 60 * MIB,
        "memory.limit_bytes": 180 * MIB,
    }));
}

fn a_job_lives_on_in_swap(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload touch 85 sleep 2.5");
    assert_eq!(job.state(), "COMPLETED");
    job.end().assert_near("memory.peak_bytes", 58, 1);
    job.end().assert_between("memory.peak_swap_bytes", 22, 60);
}

fn a_job_that_fills_its_swap_too_is_killed(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload grow");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "one_process"}));
    kill.assert_near("oom.swap_bytes", 60, 1);
    assert_says(&job.explanation(), "in swap");
    assert_says(&job.explanation(), "--mem=");
}
