//! Four jobs about which Slurm says too little, or the wrong thing.

use oomtrace_tests::{Fields, Lab, MIB, assert_lacks, assert_says, json, scenarios};

scenarios! {
    the_victim_among_four_tasks_is_named_with_its_siblings,
    a_kill_after_the_first_task_has_ended_is_reported,
    files_in_dev_shm_are_blamed_and_not_the_program,
    a_spike_shows_through_a_limit_full_of_cache,
}

fn the_victim_among_four_tasks_is_named_with_its_siblings(lab: &Lab) {
    let (job, srun) = lab.srun(
        "--mem=200M -n4 --job-name=four",
        "case $SLURM_PROCID in
         0) workload touch 10 mark 0 await killed ;;
         1) workload touch 40 free touch 20 mark 1 await killed ;;
         2) workload await 0 await 1 await 3 mark victim grow; : >killed ;;
         3) workload touch 20 mark 3 await killed ;;
         esac",
    );
    assert_says(&srun.stderr, "Out Of Memory");

    let (kill, victim) = (job.kill(), lab.marked("victim"));
    kill.assert(json!({
        "slurm.step": "0", "slurm.task": 2, "slurm.node": lab.nodes[0], "slurm.job_name": "four",
        "user.id": lab.alice.uid.to_string(),
        "process.pid": victim, "process.name": "workload",
        "process.executable": "/run/lab/bin/workload", "process.args": null,
        "oom.level": "job", "oom.cause": "one_process", "oom.limit_bytes": 200 * MIB,
        "oom.tasks.0.task": 2, "oom.commands.0.name": "workload", "oom.commands.0.count": 4,
        "oom.steps.0.step": "0", "oom.steps.0.limit_bytes": 200 * MIB,
    }));
    kill.assert_between("memory.anon_bytes", 125, 150);
    kill.assert_between("oom.steps.0.used_bytes", 180, 200);
    assert!(!kill.rows("oom.history").is_empty(), "{kill}");
    for (task, used, peak) in [(0, 10, 10), (1, 20, 40), (3, 20, 20)] {
        let row = kill.row("oom.tasks", json!({"step": "0", "task": task}));
        row.assert_near("used_bytes", used, 0);
        row.assert_near("peak_bytes", peak, 1);
    }
    job.task_end("0", 2).assert(json!({"oom_kills": 1}));
    job.task_end("0", 0).assert(json!({"oom_kills": 0}));
    job.end().assert(json!({"oom_kills": job.kills().len(), "oomtrace.complete": true}));

    let explanation = job.explanation();
    assert_says(&explanation, &format!("workload (pid {victim}, task 2)"));
    assert_says(&explanation, "--mem=");
}

fn a_kill_after_the_first_task_has_ended_is_reported(lab: &Lab) {
    let (job, srun) = lab.srun(
        "--mem=60M -n2",
        "[ $SLURM_PROCID = 0 ] && exec workload mark first
         workload await first
         while [ -e /proc/$(cat first) ]; do sleep 0.2; done
         workload sleep 2 grow
         exit 0",
    );
    assert_lacks(&srun.exits(0).stderr, "Out Of Memory");
    job.kill().assert(json!({"slurm.task": 1, "oom.level": "job", "oom.cause": "one_process"}));
}

fn files_in_dev_shm_are_blamed_and_not_the_program(lab: &Lab) {
    let (job, _) = lab.srun(
        "--mem=160M",
        "dd if=/dev/zero of=/dev/shm/left bs=1M count=130
         workload doomed touch 50; rm /dev/shm/left",
    );
    let kill = job.kill();
    kill.assert(json!({"process.name": "workload", "oom.level": "job", "oom.cause": "tmpfs"}));
    kill.assert_near("oom.shmem_bytes", 130, 0);
    kill.row("oom.mounts", json!({"path": "/dev/shm"}));

    let explanation = job.explanation();
    assert_says(&explanation, "/dev/shm");
    assert_lacks(&explanation, "Try --mem");
}

fn a_spike_shows_through_a_limit_full_of_cache(lab: &Lab) {
    let (job, srun) = lab.srun(
        "--mem=120M",
        "dd if=/dev/zero of=file bs=1M count=160 conv=fsync; workload touch 60 free; rm file",
    );
    srun.ok();
    for end in [job.task_end("0", 0), job.step_end("0"), job.end()] {
        end.assert(json!({"memory.limit_bytes": 120 * MIB, "oom_kills": 0}));
        end.assert_near("memory.peak_bytes", 60, 1);
        end.assert_between("memory.peak_with_cache_bytes", 100, 124);
    }
}
