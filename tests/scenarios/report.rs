//! What `report` tells a job's owner to ask for.

use oomtrace_tests::{Fields, Lab, Value, assert_says, json, scenarios};

scenarios! {
    a_job_that_asked_too_much_is_itemised_and_runs_in_what_is_advised,
    a_running_job_has_its_peak_so_far,
    an_array_shows_its_spread_its_kills_and_one_request,
}

#[track_caller]
fn report(lab: &Lab, arguments: impl std::fmt::Display) -> String {
    lab.sh(lab.alice, &format!("oomtrace report {arguments}")).ok()
}

/// The option that the report ends by advising.
#[track_caller]
fn request(report: &str) -> &str {
    let option = report.split_whitespace().rfind(|word| word.starts_with("--mem"));
    option.unwrap_or_else(|| panic!("no request in:\n{report}")).trim_end_matches([':', '.'])
}

fn a_job_that_asked_too_much_is_itemised_and_runs_in_what_is_advised(lab: &Lab) {
    let script = "dd if=/dev/zero of=/dev/null bs=20M count=1
                  srun sh -c 'workload touch $((10 + 50 * SLURM_PROCID)) mark $SLURM_PROCID await 0 await 1'
                  rm 0 1";
    let job = lab.sbatch("--mem-per-cpu=500M -n2", script);
    let text = report(lab, job.id);
    for phrase in
        ["had 1000 MiB and needed only", "dd batch 1", "workload 0 2", "step 0 task 1 peaked at"]
    {
        assert_says(&text, phrase);
    }
    let events = report(lab, format!("{} --json", job.id));
    let events: Vec<Value> = events.lines().map(|line| line.parse().unwrap()).collect();
    assert!(events.iter().all(|event| event.text("event.action").ends_with("_end")), "{events:?}");
    events.last().unwrap().assert(json!({"event.action": "job_end", "oom_kills": 0}));

    let option = request(&text);
    let each = option.strip_prefix("--mem-per-cpu=").and_then(|size| size.strip_suffix('M'));
    assert!((50..=80).contains(&each.unwrap().parse::<u32>().unwrap()), "{text}");
    lab.sbatch(&format!("{option} -n2"), script).end().assert(json!({"oom_kills": 0}));
}

fn a_running_job_has_its_peak_so_far(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=400M", "workload touch 50 free mark freed await go");
    lab.await_file("freed");
    let (text, events) = (report(lab, job.id), report(lab, format!("{}.batch --json", job.id)));
    lab.write("go", "");
    assert_says(&text, "is still running");
    assert_says(&text, "If it grows no further");
    events.lines().next().unwrap().parse::<Value>().unwrap().assert_near(
        "memory.peak_bytes",
        50,
        1,
    );
    job.wait();
}

fn an_array_shows_its_spread_its_kills_and_one_request(lab: &Lab) {
    let array = lab.submit(
        lab.alice,
        "--mem=80M --array=1-4",
        "workload doomed touch $((SLURM_ARRAY_TASK_ID * 22))",
    );
    for index in 1..=4 {
        let element = json!({"event.action": "job_end", "slurm.array_job_id": array.id, "slurm.array_task_id": index});
        lab.tracer().event(element);
    }
    let text = report(lab, array.id);
    assert_says(&text, &format!("Array {}: 4 elements", array.id));
    assert_says(&text, "Killed: 4");
    lab.sbatch(request(&text), "workload touch 88").assert_passed();
    assert_says(&report(lab, format!("{}_1", array.id)), "had 80 MiB and needed");
}
