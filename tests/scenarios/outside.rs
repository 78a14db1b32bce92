//! A job that is inside its limit loses a process, because something larger ran out.

use oomtrace_tests::{
    Cgroup, Fields, Job, Lab, MIB, Need, Setup, assert_lacks, assert_says, json, scenarios,
};

scenarios! {
    a_cgroup_above_slurms_runs_out: Setup::new().alone(),
    a_numa_node_runs_out: Setup::new().needs(Need::Numa).alone(),
    the_whole_node_runs_out: Setup::new().needs(Need::Guest).alone(),
}

fn assert_more_memory_is_not_advised(job: Job) {
    let explanation = job.explanation().to_lowercase();
    assert_says(&explanation, "not the job's own limit");
    assert_says(&explanation, "a larger request would not help");
    assert_lacks(&explanation, "--mem=");
}

fn assert_its_owner_learns_nothing_of(job: Job, lab: &Lab, neighbours: &[&str]) {
    for options in ["", "--json"] {
        let answer = lab.sh(lab.alice, &format!("oomtrace explain {options} {}", job.id)).ok();
        neighbours.iter().for_each(|neighbour| assert_lacks(&answer, neighbour));
    }
}

fn a_cgroup_above_slurms_runs_out(lab: &Lab) {
    let script = "exec workload doomed touch 150 mark held sleep 100";
    let job = lab.submit(lab.alice, "--mem=400M", script);
    let jobs = Cgroup::of(lab, lab.marked("held")).above("step_").above("");
    let slurm = if lab.node.has(Need::CgroupV1) { jobs.above("uid_") } else { jobs };
    let limit_swap = |bytes| {
        if lab.node.has(Need::CgroupV1) && lab.node.has(Need::Swap) {
            slurm.write("memory.memsw.limit_in_bytes", bytes);
        }
    };
    slurm.limit(Some(270));
    limit_swap("270M");
    let neighbour = lab.submit(lab.bob, "--mem=400M", "workload touch 130");
    neighbour.state();
    limit_swap("-1");
    slurm.limit(None);

    let kill = job.wait().kill();
    kill.assert(json!({
        "oom.level": "cgroup", "oom.cause": "outside_job", "oom.cgroup": slurm.name,
        "oom.limit_bytes": 270 * MIB, "oom.trigger.slurm.job_id": neighbour.id,
    }));
    kill.row("oom.holders", json!({"job_id": job.id})).assert_near("used_bytes", 150, 1);
    let bobs = json!({"job_id": neighbour.id, "user.id": lab.bob.uid.to_string()});
    kill.row("oom.holders", bobs).assert_between("used_bytes", 60, 120);
    assert_says(&job.explanation(), &format!("job {}", neighbour.id));
    assert_more_memory_is_not_advised(job);
    assert_its_owner_learns_nothing_of(job, lab, &[&neighbour.id.to_string()]);
}

fn a_numa_node_runs_out(lab: &Lab) {
    let job = lab.sbatch("--mem=1200M", "workload bind 1 grow");
    job.kill().assert(json!({
        "oom.level": "numa", "oom.cause": "outside_job", "oom.numa_nodes": [1],
        "oom.job.limit_bytes": 1200 * MIB,
    }));
    assert_says(&job.explanation(), "NUMA node 1");
    assert_more_memory_is_not_advised(job);
}

fn the_whole_node_runs_out(lab: &Lab) {
    let ended = lab.submit(lab.bob, "--mem=300M", "head -c 200M /dev/zero >/dev/shm/forgotten");
    ended.wait();
    let job = lab.submit(
        lab.alice,
        "--mem=200M",
        "echo 1000 >/proc/self/oom_score_adj; exec workload doomed touch 100 mark held sleep 100",
    );
    lab.marked("held");
    // RHEL 8 would refuse slurmstepd a thread's stack while the node is full, and hang the job.
    lab.sh(lab.root, "echo 1 >/proc/sys/vm/overcommit_memory").ok();
    let greedy = Cgroup::new(lab, "greedy");
    lab.sh(
        lab.root,
        &format!(
            "swap=$(grep -o '^/dev/[a-z]*' /proc/swaps) && swapoff $swap
             echo 200 >/proc/sys/vm/nr_hugepages
             (echo 0 >{}/cgroup.procs; exec workload grow)
             echo 0 >/proc/sys/vm/nr_hugepages
             echo 0 >/proc/sys/vm/overcommit_memory
             rm /dev/shm/forgotten
             [ -z \"$swap\" ] || swapon $swap",
            greedy.path().display()
        ),
    )
    .ok();

    let kill = job.wait().kill();
    kill.assert(json!({"oom.level": "node", "oom.cause": "outside_job", "oom.cgroup": null}));
    kill.assert_near("oom.job.used_bytes", 100, 2);
    kill.row("oom.holders", json!({"cgroup": greedy.name})).assert_between("used_bytes", 200, 800);
    // The kernel of the newest guest forgets whose the files were.
    let whose = (!lab.node.has(Need::Slurm(26, 5))).then_some(ended.id);
    let left_behind = kill.row("oom.holders", json!({"job_id": whose, "ended": true}));
    left_behind.assert_near("used_bytes", 200, 1);
    // The pool of huge pages, and the kernel itself.
    kill.assert_between("oom.unaccounted_bytes", 400, 650);
    let by = whose.map(|id| format!(" by job {id}")).unwrap_or_default();
    assert_says(&job.explanation(), &format!("left behind{by}"));
    assert_more_memory_is_not_advised(job);
    assert_its_owner_learns_nothing_of(job, lab, &[&ended.id.to_string(), "greedy"]);
}
