//! A kill goes to its true job, step, task and owner, whatever kind of job it is.

use std::{fs, thread::sleep, time::Duration};

use oomtrace_tests::{Cgroup, Fields, Lab, MIB, Need, Setup, json, scenarios, wait_for};

scenarios! {
    a_process_adopted_into_the_extern_step_has_no_task,
    a_kill_in_the_interactive_step_names_it,
    an_array_element_is_named_by_both_its_ids,
    a_component_of_a_heterogeneous_job_has_its_own_id: Setup::new().two_nodes(),
    a_requeued_job_keeps_its_attempts_apart,
    two_slurmd_on_one_host_are_two_nodes: Setup::new().two_nodes(),
    a_sluid_folder_gets_its_job_id_however_short_the_step: Setup::new().needs(Need::Slurm(26, 5)),
    a_false_job_id_in_the_environment_changes_nothing,
    a_users_own_cgroup_named_like_a_job_is_no_job,
    a_kill_outside_slurm_is_reported_with_its_cgroup,
}

fn a_process_adopted_into_the_extern_step_has_no_task(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "workload mark script await done");
    let step = Cgroup::of(lab, lab.marked("script")).above("step_").child("step_extern");
    // As pam_slurm_adopt does with a login.
    let mut login = lab.spawn(lab.alice, "exec workload await adopted grow");
    let place = if lab.node.has(Need::CgroupV2) { step.child("user/task_special") } else { step };
    place.adopt(login.pid());
    lab.write("adopted", "");
    login.wait().exits(137);
    if lab.node.has(Need::CgroupV2) {
        // Slurm does not know that it is there again, and would fail to remove the job's cgroup.
        fs::remove_dir(place.path()).unwrap();
    }
    lab.write("done", "");

    job.wait().kill().assert(json!({
        "process.pid": login.pid(), "slurm.step": "extern", "slurm.task": null,
        "user.id": lab.alice.uid.to_string(), "oom.level": "job", "oom.cause": "one_process",
    }));
}

fn a_kill_in_the_interactive_step_names_it(lab: &Lab) {
    lab.write("shell", "echo $SLURM_JOB_ID >id; workload grow");
    lab.sh(lab.alice, "salloc --mem=60M srun --interactive --preserve-env sh shell");
    lab.job(lab.marked("id")).wait().kill().assert(json!({
        "slurm.step": "interactive", "slurm.task": 0, "oom.level": "job", "oom.cause": "one_process",
    }));
}

fn an_array_element_is_named_by_both_its_ids(lab: &Lab) {
    let array = lab.submit(
        lab.alice,
        "--mem=60M --array=7,8",
        "echo $SLURM_JOB_ID >$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID = 8 ] || workload grow",
    );
    let [killed, spared] = ["7", "8"].map(|index| lab.job(lab.marked(index)).wait());
    assert_ne!(killed.id, array.id);
    killed.kill().assert(json!({"slurm.array_job_id": array.id, "slurm.array_task_id": 7}));
    spared.end().assert(json!({"slurm.array_task_id": 8, "oom_kills": 0}));
}

fn a_component_of_a_heterogeneous_job_has_its_own_id(lab: &Lab) {
    lab.write("first", "echo $SLURM_JOB_ID >leader; workload await killed");
    lab.write("second", "workload grow; : >killed");
    lab.sh(lab.alice, "srun --mem=100M -n1 sh first : --mem=60M -n1 sh second");
    let leader = lab.job(lab.marked("leader")).wait();
    lab.job(leader.id + 1).wait().kill().assert(json!({
        "slurm.het_job_id": leader.id, "slurm.het_offset": 1,
        "oom.level": "job", "oom.limit_bytes": 60 * MIB,
    }));
    leader.end().assert(json!({"oom_kills": 0, "memory.limit_bytes": 100 * MIB}));
}

fn a_requeued_job_keeps_its_attempts_apart(lab: &Lab) {
    let job = lab.submit(
        lab.alice,
        "--mem=80M --requeue",
        r#"[ "$SLURM_RESTART_COUNT" ] && exec workload touch 30
           workload grow; workload mark killed sleep 100"#,
    );
    lab.await_file("killed");
    lab.sh(lab.root, &format!("scontrol requeue {}", job.id)).ok();
    job.end().assert(json!({"slurm.restart_count": null, "oom_kills": 1}));
    // Slurm holds a requeued job for two minutes, and refuses it within the second that it ended.
    sleep(Duration::from_secs(2));
    let hasten = format!("scontrol update JobId={} StartTime=now", job.id);
    wait_for("the job to be pending", || (lab.sh(lab.root, &hasten).code == 0).then_some(()));

    assert_eq!(job.state(), "COMPLETED");
    let second = job.event("job_end", json!({"slurm.restart_count": 1}));
    second.assert(json!({"oom_kills": 0}));
    second.assert_near("memory.peak_bytes", 30, 1);
}

fn two_slurmd_on_one_host_are_two_nodes(lab: &Lab) {
    let (job, _) = lab.srun(
        "--mem=80M -N2 -n2",
        "[ $SLURM_NODEID = 0 ] && exec workload touch 30 mark ready await killed
         workload await ready grow; : >killed",
    );
    let kill = job.kill();
    kill.assert(
        json!({"slurm.node": lab.nodes[1], "oom.level": "job", "oom.cause": "one_process"}),
    );
    // Slurm 22.05 numbers the task folders of each node from 0.
    assert!(kill.at("slurm.task") == 1 || kill.at("slurm.rank") == 1, "{kill}");
    kill.assert_between("oom.job.used_bytes", 65, 80);

    let spared = job.event("job_end", json!({"slurm.node": lab.nodes[0]}));
    spared.assert(json!({"oom_kills": 0}));
    spared.assert_near("memory.peak_bytes", 30, 1);
    job.event("job_end", json!({"slurm.node": lab.nodes[1], "oom_kills": 1}));
}

fn a_sluid_folder_gets_its_job_id_however_short_the_step(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "grep -o 's[0-9A-Z]\\{13\\}' /proc/self/cgroup; srun true");
    let sluid = job.output();
    for end in [job.task_end("0", 0), job.step_end("0"), job.end()] {
        end.assert(json!({"slurm.sluid": sluid.trim()}));
    }
    let nameless = json!({"slurm.sluid": sluid.trim(), "slurm.job_id": null});
    assert_eq!(lab.tracer().events(nameless).first(), None);
}

fn a_false_job_id_in_the_environment_changes_nothing(lab: &Lab) {
    let lies = format!("SLURM_JOB_ID=7 SLURM_STEP_ID=8 SLURM_JOB_UID={}", lab.bob.uid);
    let (job, _) = lab.srun("--mem=60M", &format!("exec env {lies} workload grow"));
    let truth = json!({"slurm.step": "0", "slurm.task": 0, "user.id": lab.alice.uid.to_string()});
    job.kill().assert(truth.clone());
    job.task_end("0", 0).assert(truth);
}

fn a_users_own_cgroup_named_like_a_job_is_no_job(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "workload mark running await done");
    lab.await_file("running");
    let delegated = Cgroup::new(lab, "delegated");
    delegated.limit(Some(40));
    let folder = delegated.path().display().to_string();
    lab.sh(lab.root, &format!("chown bob {folder} {folder}/cgroup.procs")).ok();

    let (imitation, enable) = if lab.node.has(Need::CgroupV1) {
        (format!("slurm/uid_{}/job_{}/step_0/task_0", lab.alice.uid, job.id), "")
    } else {
        lab.sh(lab.root, &format!("chown bob {folder}/cgroup.subtree_control")).ok();
        let from_the_top = "find . -type d ! -name task_0 | while read -r cgroup; do
                            echo +memory >$cgroup/cgroup.subtree_control; done";
        (format!("slurmstepd.scope/job_{}/step_0/user/task_0", job.id), from_the_top)
    };
    lab.sh(lab.bob, &format!("set -e; cd {folder}; mkdir -p {imitation}; {enable}")).ok();
    let mut forger = lab.spawn(lab.bob, "exec workload await moved grow");
    let imitation = delegated.child(&imitation);
    imitation.adopt(forger.pid());
    lab.write("moved", "");
    forger.wait().exits(137);
    lab.write("done", "");

    lab.tracer().event(json!({"event.action": "oom_kill", "process.pid": forger.pid()})).assert(
        json!({
            "slurm": null, "user.id": lab.bob.uid.to_string(),
            "process.cgroup": imitation.name, "oom.level": "cgroup",
        }),
    );
    job.wait().end().assert(json!({"oom_kills": 0, "user.id": lab.alice.uid.to_string()}));
}

fn a_kill_outside_slurm_is_reported_with_its_cgroup(lab: &Lab) {
    let service = Cgroup::new(lab, "files.service");
    service.limit(Some(40));
    let script = format!("echo 0 >{}/cgroup.procs; exec workload grow", service.path().display());
    let mut daemon = lab.spawn(lab.root, &script);
    daemon.wait().exits(137);

    lab.tracer().event(json!({"event.action": "oom_kill", "process.pid": daemon.pid()})).assert(
        json!({
            "slurm": null, "user.id": "0", "process.name": "workload",
            "oom.level": "cgroup", "oom.cgroup": service.name, "oom.limit_bytes": 40 * MIB,
            "oom.cause": "one_process",
        }),
    );
}
