//! Which limit was full, what filled it, and advice that fits.

use std::fs;

use oomtrace_tests::{
    Cgroup, Fields, Lab, MIB, Need, Setup, assert_lacks, assert_says, json, scenarios,
};

scenarios! {
    tasks_that_grow_alike_share_the_blame,
    a_pool_of_forked_workers_adds_up,
    a_steps_limit_fills_while_the_job_has_room,
    the_full_limit_is_found_on_a_kernel_that_does_not_show_it,
    one_step_loses_a_process_to_the_growth_of_another,
    a_private_tmpfs_is_named_as_the_job_sees_it: Setup::new()
        .needs(Need::Slurm(21, 8))
        .one_cpu()
        .slurm_conf("JobContainerType=job_container/tmpfs")
        .file("job_container.conf", "AutoBasePath=true\nBasePath=/run/containers\n"),
    page_tables_fill_the_limit,
    empty_files_fill_the_limit_as_kernel_memory,
    unread_data_in_sockets_fills_the_limit: Setup::new().needs(Need::CgroupV2),
    swap_that_is_kept_compressed_fills_the_limit:
        Setup::new().needs(Need::Zswap).alone().cgroup_conf("AllowedSwapSpace=100"),
    reserved_huge_pages_fill_the_limit: Setup::new().needs(Need::Hugetlb).alone(),
    data_that_the_disk_has_not_taken_is_told_from_clean_cache:
        Setup::new().needs(Need::Guest).needs(Need::CgroupV2).alone(),
}

fn tasks_that_grow_alike_share_the_blame(lab: &Lab) {
    let (job, _) = lab.srun(
        "--mem=120M -n4",
        "exec workload doomed touch 26 mark $SLURM_PROCID await 0 await 1 await 2 await 3 touch 6 sleep 3",
    );
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "many_processes"}));
    for task in 0..4 {
        kill.row("oom.tasks", json!({"step": "0", "task": task})).assert_near("used_bytes", 29, 1);
    }
    assert_says(&job.explanation(), "--mem=");
    assert_says(&job.explanation(), "fewer processes");
}

fn a_pool_of_forked_workers_adds_up(lab: &Lab) {
    let job =
        lab.sbatch("--mem-per-cpu=60M -c2", "workload touch 40 fork 8 doomed touch 12 sleep 4");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "many_processes"}));
    // The 40 MiB that they share would pass the limit if each of them counted it.
    kill.row("oom.commands", json!({"name": "workload"})).assert_between("used_bytes", 100, 120);
    assert_says(&job.explanation(), "--mem-per-cpu=");
}

fn a_steps_limit_fills_while_the_job_has_room(lab: &Lab) {
    let job = lab.sbatch("--mem=200M", "srun --mem=60M workload grow");
    let kill = job.kill();
    kill.assert(json!({
        "slurm.step": "0", "slurm.task": 0, "oom.level": "step", "oom.cause": "one_process",
        "oom.limit_bytes": 60 * MIB, "oom.job.limit_bytes": 200 * MIB,
    }));
    job.task_end("0", 0).assert(json!({"memory.limit_bytes": 60 * MIB}));
    assert_says(&job.explanation(), "The step's limit of 60 MiB");
    assert_says(&job.explanation(), "The job has room");
}

fn the_full_limit_is_found_on_a_kernel_that_does_not_show_it(lab: &Lab) {
    let tracer = lab.trace("watch --json --levels-by-headroom");
    let job = lab.sbatch("--mem=80M", "srun --mem=40M workload grow; workload grow");
    for (step, level) in [("0", "step"), ("batch", "job")] {
        let kill = json!({"event.action": "oom_kill", "slurm.job_id": job.id, "slurm.step": step});
        tracer.event(kill).assert(json!({"oom.level": level, "oom.cause": "one_process"}));
    }
}

fn one_step_loses_a_process_to_the_growth_of_another(lab: &Lab) {
    let job = lab.sbatch(
        "--mem=170M -n2",
        "srun -n1 --overlap --mem=0 workload doomed touch 100 mark large sleep 100 &
         workload await large
         srun -n1 --overlap --mem=0 workload mark growing touch 80
         wait",
    );
    let kill = job.kill();
    kill.assert(json!({
        "process.pid": lab.marked("large"), "slurm.step": "0",
        "oom.level": "job", "oom.cause": "other_step",
        "oom.trigger.pid": lab.marked("growing"), "oom.trigger.slurm.step": "1",
    }));
    kill.row("oom.steps", json!({"step": "0"})).assert_near("used_bytes", 100, 1);
    assert_says(&job.explanation(), "Steps that run at once share the job's limit");
}

fn a_private_tmpfs_is_named_as_the_job_sees_it(lab: &Lab) {
    let job = lab
        .sbatch("--mem=100M", "dd if=/dev/zero of=/dev/shm/private bs=1M count=70; workload grow");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "tmpfs", "oom.mounts.0.path": "/dev/shm"}));
    kill.assert_near("oom.mounts.0.used_bytes", 70, 0);
    assert_says(&job.explanation(), "Files in /dev/shm");
}

fn page_tables_fill_the_limit(lab: &Lab) {
    // The kernel frees page tables late, and without the other 12 MiB would kill slurmstepd too.
    let (job, _) = lab.srun("--mem=60M", "exec workload touch 12 page-tables");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "page_tables"}));
    kill.assert_between("oom.kernel_bytes", 35, 48);
    kill.assert_between("oom.page_table_bytes", 35, 48);
    assert_says(&job.explanation(), "Page tables held");
    assert_says(&job.explanation(), "same large region, or try --mem=180M");
}

/// A file in tmpfs has an inode and a name, which the kernel cannot drop.
fn empty_files_fill_the_limit_as_kernel_memory(lab: &Lab) {
    let job = lab.sbatch(
        "--mem=40M",
        r#"mkdir /dev/shm/empty; cd /dev/shm/empty
           perl -e 'open F, ">", "x" x 200 . $_ or die for 1 .. 22000'
           workload grow; rm -r /dev/shm/empty"#,
    );
    job.kill().assert(json!({"oom.level": "job", "oom.cause": "kernel"}));
    assert_says(&job.explanation(), "Kernel memory held");
    assert_says(&job.explanation(), "release them sooner, or try --mem=120M");
}

fn unread_data_in_sockets_fills_the_limit(lab: &Lab) {
    let job = lab.sbatch("--mem=60M", "workload sockets 40 grow");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "sockets"}));
    kill.assert_near("oom.socket_bytes", 40, 1);
    assert_says(&job.explanation(), "Data waiting in sockets held");
    assert_says(&job.explanation(), "buffers smaller, or try --mem=");
}

fn swap_that_is_kept_compressed_fills_the_limit(lab: &Lab) {
    let enable = |value| fs::write("/sys/module/zswap/parameters/enabled", value).unwrap();
    enable("Y");
    let job = lab.sbatch("--mem=60M", "workload grow-noisy");
    enable("N");
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "zswap"}));
    kill.assert_near("oom.zswap_bytes", 45, 1);
    assert_says(&job.explanation(), "zswap");
    assert_says(&job.explanation(), "--mem=");
}

fn reserved_huge_pages_fill_the_limit(lab: &Lab) {
    let job =
        lab.node.with_reserved_pages(64, || lab.sbatch("--mem=90M", "workload hugetlb 64 grow"));
    let kill = job.kill();
    kill.assert(json!({"oom.level": "job", "oom.cause": "hugetlb"}));
    kill.assert_near("oom.hugetlb_bytes", 64, 0);
    kill.assert_near("oom.kernel_bytes", 0, 1);
    kill.assert_near("oom.job.used_bytes", 88, 1);
    assert_says(&job.explanation(), "Reserved huge pages");
    assert_says(&job.explanation(), "--mem=");
}

/// The kernel holds back a writer long before its data fills a limit, so the limit is lowered.
fn data_that_the_disk_has_not_taken_is_told_from_clean_cache(lab: &Lab) {
    let job = lab.submit(
        lab.alice,
        "--mem=600M",
        "workload mark ready await slow
         dd if=/dev/zero of=file bs=1M count=32
         exec workload doomed touch 4 mark written sleep 100",
    );
    let task = Cgroup::of(lab, lab.marked("ready"));
    let (tasks, slurm) = (task.above("task_"), task.above("step_").above(""));
    let disk = lab.sh(lab.root, "cat /sys/block/vda/dev").ok();
    let throttle = |rate| slurm.write("io.max", format!("{} wbps={rate}", disk.trim()));
    slurm.above("").above("").write("cgroup.subtree_control", "+io");
    slurm.above("").write("cgroup.subtree_control", "+io");
    throttle("65536");
    lab.write("slow", "");
    lab.marked("written");
    tasks.write("memory.max", 24 * MIB);
    throttle("max");

    let kill = job.wait().kill();
    kill.assert(json!({"oom.level": "step", "oom.cause": "dirty_cache"}));
    let unwritten = kill.number("oom.dirty_bytes") + kill.number("oom.writeback_bytes");
    assert!((24 * MIB..=34 * MIB).contains(&unwritten), "{kill}");
    kill.assert_between("oom.cache_bytes", 0, 6);
    assert_says(&job.explanation(), "fsync");
    assert_lacks(&job.explanation(), "--mem=");
}
