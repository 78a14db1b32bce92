//! Every process that the kernel kills is named, once.

use std::collections::BTreeSet;

use oomtrace_tests::{Cgroup, Fields, Job, Lab, Need, Setup, assert_says, json, scenarios};

scenarios! {
    a_child_is_killed_and_the_script_exits_0,
    oom_kill_step_takes_every_task_in_one_oom:
        Setup::new().needs(Need::CgroupV2).needs(Need::Slurm(24, 11)),
    a_group_kill_names_each_threaded_victim_once: Setup::new().needs(Need::CgroupV2),
    hundreds_of_kills_in_one_step_are_all_reported,
    a_thread_with_its_own_name_sets_off_the_kill_of_its_process,
    a_vfork_child_dies_with_its_parent,
    ranks_of_mpirun_are_told_apart_within_one_task: Setup::new().needs(Need::Mpi),
}

fn a_child_is_killed_and_the_script_exits_0(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "echo $$ >script; workload mark child grow | cat");
    job.kill().assert(json!({
        "process.pid": lab.marked("child"), "process.parent.pid": lab.marked("script"),
        "slurm.step": "batch", "slurm.task": 0, "oom.level": "job", "oom.cause": "one_process",
    }));
    job.event("process_exit", json!({"process.pid": lab.marked("child")}))
        .assert(json!({"exit.signal": 9, "exit.sender.kind": "oom_killer"}));
    job.task_end("batch", 0).assert(json!({"process.exit_code": 0, "oom_kills": 1}));
}

const THREE_THREADED_TASKS: &str = "\
    [ $SLURM_PROCID = 2 ] && exec workload threads 8 mark 2 await 0 await 1 await go grow
    exec workload threads 8 doomed touch 5 mark $SLURM_PROCID sleep 100";

fn assert_all_three_died_together(lab: &Lab, job: Job) {
    let kills = job.kills();
    for task in 0..3 {
        job.event("oom_kill", json!({"slurm.step": "0", "slurm.task": task})).assert(json!({
            "process.pid": lab.marked(&task.to_string()),
            "oom.id": kills[0].at("oom.id"), "oom.cause": "one_process",
        }));
    }
    job.step_end("0").assert(json!({"oom_kills": 3}));
}

fn oom_kill_step_takes_every_task_in_one_oom(lab: &Lab) {
    lab.write("go", "");
    let (job, _) = lab.srun("--mem=80M -n3 --oom-kill-step=1", THREE_THREADED_TASKS);
    assert_all_three_died_together(lab, job);
}

fn a_group_kill_names_each_threaded_victim_once(lab: &Lab) {
    lab.write("task", THREE_THREADED_TASKS);
    let job = lab.submit(lab.alice, "--mem=80M -n3", "srun sh task");
    Cgroup::of(lab, lab.marked("2")).above("task_").write("memory.oom.group", 1);
    lab.write("go", "");
    assert_all_three_died_together(lab, job.wait());
}

fn hundreds_of_kills_in_one_step_are_all_reported(lab: &Lab) {
    // The file leaves each victim only a little to fill.
    lab.write(
        "task",
        "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=46
         for i in $(seq 200); do workload grow; done 2>/dev/null
         rm /dev/shm/ballast",
    );
    // Were the job's limit the full one, slurmstepd could run into it and set off further kills.
    let job = lab.sbatch("--mem=200M", "srun --mem=60M sh task");
    let kills = job.kills();
    let ooms: BTreeSet<_> = kills.iter().map(|kill| kill.text("oom.id")).collect();
    assert_eq!((kills.len(), ooms.len()), (200, 200));
    job.task_end("0", 0).row("commands", json!({"name": "workload", "count": 200}));
    job.end().assert(json!({"oom_kills": 200, "oomtrace.complete": true}));
}

fn a_thread_with_its_own_name_sets_off_the_kill_of_its_process(lab: &Lab) {
    let (job, _) = lab.srun("--mem=60M", "workload mark pid threads 32 as-thread solver grow");
    job.kill().assert(json!({
        "process.pid": lab.marked("pid"), "process.name": "workload", "oom.cause": "one_process",
        "oom.trigger.pid": lab.marked("pid"), "oom.trigger.name": "workload",
        "oom.trigger.thread": "solver",
    }));
    job.task_end("0", 0).row("commands", json!({"name": "workload", "count": 1}));
    assert_says(&job.explanation(), "thread solver");
}

fn a_vfork_child_dies_with_its_parent(lab: &Lab) {
    let (job, _) = lab.srun("--mem=60M", "workload mark parent vfork grow");
    let parent = lab.marked("parent");
    let kill = job.event("oom_kill", json!({"process.pid": parent}));
    kill.assert(json!({"oom.died_with_pid": null, "oom.cause": "one_process"}));
    job.event("oom_kill", json!({"oom.died_with_pid": parent})).assert(json!({
        "process.parent.pid": parent, "slurm.task": 0, "oom.id": kill.at("oom.id"),
    }));
}

fn ranks_of_mpirun_are_told_apart_within_one_task(lab: &Lab) {
    lab.write(
        "rank",
        "[ $OMPI_COMM_WORLD_RANK = 2 ] && exec workload await 0 await 1 await 3 mark 2 grow
         exec workload touch 24 mark $OMPI_COMM_WORLD_RANK sleep 100",
    );
    let job = lab.sbatch(
        "--mem=200M -n4",
        "export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo
         mpirun --bind-to none -n 4 sh rank",
    );
    let kill = job.kill();
    kill.assert(json!({
        "slurm.step": "batch", "slurm.task": 0, "process.pid": lab.marked("2"), "process.rank": 2,
        "oom.cause": "one_process", "oom.processes.0.rank": 2,
    }));
    for rank in [0, 1, 3] {
        let fields = json!({"pid": lab.marked(&rank.to_string()), "rank": rank});
        kill.row("oom.processes", fields).assert_near("used_bytes", 24, 0);
    }
    assert_says(&job.explanation(), "rank 2");
}
