//! `oomtrace usage` and `oomtrace top`: running jobs, as an ordinary user sees them.

use oomtrace_tests::{
    Fields, Job, Lab, MIB, Need, Value, assert_lacks, assert_says, json, scenarios, wait_for,
};

scenarios! {
    a_task_finds_its_own_levels_and_cache_is_not_used,
    a_job_is_found_by_its_id_or_by_a_process,
    its_owner_can_name_an_array_element,
    a_users_own_cgroup_is_no_job_whatever_its_name,
    top_opens_a_job_into_steps_tasks_and_processes,
}

fn snapshots(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A job of 400 MiB, whose step of 100 MiB has tasks of 20 and 50. It ends at the file `done`.
fn two_tasks<'a>(lab: &'a Lab) -> Job<'a> {
    let task = "exec workload touch $((20 + 30 * SLURM_PROCID)) mark $SLURM_PROCID await done";
    let job = lab.submit(lab.alice, "--mem=400M -n2", &format!("srun --mem=100M sh -c '{task}'"));
    ["0", "1"].into_iter().for_each(|task| lab.await_file(task));
    job
}

fn a_task_finds_its_own_levels_and_cache_is_not_used(lab: &Lab) {
    let (job, srun) = lab.srun(
        "--mem=200M",
        "dd if=/dev/zero of=file bs=1M count=40 conv=fsync; head -c 10M /dev/zero >/dev/shm/usage
         workload touch 20 lock 4 mark ready await done &
         workload await ready sleep 2.5; oomtrace usage --json; oomtrace usage >text
         : >done; wait; rm file /dev/shm/usage",
    );
    let levels = snapshots(&srun.ok());
    let expected = [(None, None), (Some("0"), None), (Some("0"), Some(0))];
    assert_eq!(levels.len(), expected.len(), "{levels:?}");
    for (level, (step, task)) in levels.iter().zip(expected) {
        level.assert(json!({
            "event.action": "snapshot", "slurm.job_id": job.id, "slurm.step": step,
            "slurm.task": task, "user.id": lab.alice.uid.to_string(), "memory.limit_bytes": 200 * MIB,
        }));
        level.assert_between("memory.used_bytes", 33, 46);
        level.assert_near("memory.shmem_bytes", 10, 0);
        level.assert_between("memory.cache_bytes", 36, 100);
    }
    assert_says(&lab.read("text"), "The job's limit of 200 MiB binds");
}

fn a_job_is_found_by_its_id_or_by_a_process(lab: &Lab) {
    let job = two_tasks(lab);
    let usage = |arguments: String| lab.sh(lab.bob, &format!("oomtrace usage {arguments}"));
    let text = usage(job.id.to_string()).ok();
    for phrase in ["Step 0's limit of 100 MiB binds", "step batch", "task 1"] {
        assert_says(&text, phrase);
    }
    assert_lacks(&usage(format!("{}.0", job.id)).ok(), "step batch");

    let levels = snapshots(&usage(format!("--json --pid {}", lab.read("1"))).ok());
    levels[0].assert(json!({"slurm.job_id": job.id, "memory.limit_bytes": 400 * MIB}));
    levels[2].assert(json!({"slurm.task": 1, "memory.limit_bytes": 100 * MIB}));
    levels[2].assert_near("memory.used_bytes", 50, 0);

    assert_says(&usage(String::new()).exits(2).stderr, "is in no job");
    lab.write("done", "");
    assert_says(&usage(job.wait().id.to_string()).exits(2).stderr, "is not running on this node");
}

fn its_owner_can_name_an_array_element(lab: &Lab) {
    let script = "echo $SLURM_JOB_ID >id-$SLURM_ARRAY_TASK_ID
                  exec workload mark $SLURM_ARRAY_TASK_ID await done";
    let array = lab.submit(lab.alice, "--mem=50M --array=7-8", script);
    ["7", "8"].into_iter().for_each(|element| lab.await_file(element));
    let usage = lab.sh(lab.alice, &format!("oomtrace usage --json {}_7", array.id));
    lab.write("done", "");
    let id: u32 = lab.read("id-7").trim().parse().unwrap();
    let levels = snapshots(&usage.ok());
    assert!(levels.iter().all(|level| level.has(&json!({"slurm.job_id": id}))), "{levels:?}");
    array.wait();
}

fn a_users_own_cgroup_is_no_job_whatever_its_name(lab: &Lab) {
    let parent = if lab.node.has(Need::CgroupV1) { "/run/cgroup/memory" } else { "/sys/fs/cgroup" };
    let (delegated, id) = (format!("{parent}/{}-bob", lab.nodes[0]), lab.bob.uid * 1000);
    let make = format!("mkdir {delegated}; chown -R bob {delegated}");
    let enable = format!("echo +memory >{delegated}/cgroup.subtree_control");
    lab.sh(lab.root, &if lab.node.has(Need::CgroupV1) { make } else { make + ";" + &enable }).ok();
    lab.sh(lab.bob, &format!("mkdir {delegated}/job_{id}")).ok();

    lab.sh(lab.root, &format!("oomtrace usage {id}")).exits(2);
    assert_lacks(&lab.sh(lab.root, "oomtrace top").ok(), &format!("job {id}"));
}

fn top_opens_a_job_into_steps_tasks_and_processes(lab: &Lab) {
    let job = two_tasks(lab);
    let tmux = |words: &str| lab.sh(lab.bob, &format!("tmux -u -S tmux {words}")).ok();
    let screen_with = |phrase: &str| {
        wait_for(phrase, || Some(tmux("capture-pane -p")).filter(|screen| screen.contains(phrase)))
    };
    tmux("new-session -d -x 80 -y 500 'oomtrace top; echo status $?; workload await done'");
    let closed = screen_with(&format!("▸ job {}", job.id));
    assert_says(&closed, "alice");
    assert_lacks(&closed, "task 1");

    tmux("send-keys a");
    let [small, large] = ["0", "1"].map(|task| format!("(pid {})", lab.read(task)));
    let open = screen_with(&small);
    let (_, below_job) = open.split_once(&format!("▾ job {}", job.id)).expect(&open);
    let places = ["step 0", "task 1", &large, "task 0", &small].map(|row| below_job.find(row));
    assert!(places[0].is_some() && places.is_sorted(), "not nearest first:\n{open}");

    tmux("send-keys Home Left");
    screen_with(">▸ ");
    tmux("send-keys q");
    assert_lacks(&screen_with("status 0"), "share of the limit");
    lab.write("done", "");
    job.wait();
}
