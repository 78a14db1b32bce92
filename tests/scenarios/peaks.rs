//! The peak is right for each way in which a program takes memory.

use std::{fs, thread::sleep, time::Duration};

use oomtrace_tests::{Cgroup, Fields, Lab, Need, Setup, Value, json, scenarios, wait_for};

scenarios! {
    many_threads_on_small_pages,
    many_threads_on_huge_pages,
    forked_workers_count_their_shared_pages_once,
    locked_memory_counts,
    a_cached_file_counts_once_it_is_locked,
    memory_written_again_after_madv_free_counts,
    huge_pages_partly_given_back_count_whole,
    a_range_that_khugepaged_fills_counts: Setup::new().needs(Need::Guest),
    reserved_huge_pages_count_only_where_the_kernel_charges_them:
        Setup::new().needs(Need::Guest).alone(),
    the_reserved_huge_pages_of_several_processes_add_up: Setup::new().needs(Need::Hugetlb).alone(),
    tmpfs_files_count_beside_the_program,
    a_steps_peak_is_the_highest_total_and_no_sum_of_peaks,
    a_cgroup_below_a_task_counts_toward_it,
    a_scripts_commands_are_itemised,
    a_small_command_does_not_inherit_the_peak_of_its_large_parent,
}

const PEAK: &str = "memory.peak_bytes";

fn task_that_runs(lab: &Lab, script: &str) -> Value {
    let (job, srun) = lab.srun("--mem=300M", script);
    srun.ok();
    job.task_end("0", 0)
}

fn many_threads_on_small_pages(lab: &Lab) {
    task_that_runs(lab, "workload spread 64 2 free").assert_near(PEAK, 128, 2);
}

fn many_threads_on_huge_pages(lab: &Lab) {
    let page = lab.node.huge_page_mib();
    let task = task_that_runs(lab, &format!("workload huge {} {page} free", 128 / page));
    task.assert_near_with_pages(PEAK, 128, 2, page);
}

fn forked_workers_count_their_shared_pages_once(lab: &Lab) {
    task_that_runs(lab, "workload touch 60 fork 8 touch 5 sleep 4").assert_near(PEAK, 100, 2);
}

fn locked_memory_counts(lab: &Lab) {
    let job = lab.submit(lab.root, "--mem=300M", "workload lock 100 free").wait();
    job.task_end("batch", 0).assert_near(PEAK, 100, 1);
}

fn a_cached_file_counts_once_it_is_locked(lab: &Lab) {
    let script = "head -c 100M /dev/zero >file; sync file; workload lock-file file sleep 2.5";
    let job = lab.submit(lab.root, "--mem=300M", script).wait();
    job.task_end("batch", 0).assert_near(PEAK, 100, 1);
}

fn memory_written_again_after_madv_free_counts(lab: &Lab) {
    let task = task_that_runs(lab, "workload touch 60 advise-free rewrite touch 60 free");
    task.assert_near(PEAK, 120, 1);
}

fn await_huge_pages(pid: u32, mib: u64) {
    wait_for("huge pages", || {
        let sizes = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        let kib = sizes.split_whitespace().skip_while(|word| *word != "AnonHugePages:").nth(1)?;
        (kib.parse::<u64>().ok()? >= mib << 10).then_some(())
    });
}

/// The 32 MiB that are given back stay charged until the kernel splits their pages.
fn huge_pages_partly_given_back_count_whole(lab: &Lab) {
    let script = "workload huge 1 64 mark pid await seen punch touch 80 free";
    let job = lab.submit(lab.alice, "--mem=300M", script);
    await_huge_pages(lab.marked("pid"), 64);
    lab.write("seen", "");
    job.wait().task_end("batch", 0).assert_near(PEAK, 64 + 80, 1);
}

fn a_range_that_khugepaged_fills_counts(lab: &Lab) {
    fs::write("/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs", "50").unwrap();
    let job = lab.submit(lab.alice, "--mem=300M", "workload sparse 64 mark pid await done");
    await_huge_pages(lab.marked("pid"), 64);
    sleep(Duration::from_millis(2500));
    lab.write("done", "");
    job.wait().task_end("batch", 0).assert_near(PEAK, 64, 1);
}

fn reserved_huge_pages_count_only_where_the_kernel_charges_them(lab: &Lab) {
    let script = "workload hugetlb 64 touch 20 free touch 50";
    let job = lab.node.with_reserved_pages(64, || lab.sbatch("--mem=300M", script));
    let peak = if lab.node.has(Need::Hugetlb) { 64 + 20 } else { 50 };
    job.end().assert_near("memory.peak_bytes", peak, 1);
}

fn the_reserved_huge_pages_of_several_processes_add_up(lab: &Lab) {
    let job = lab.node.with_reserved_pages(96, || {
        let script = "workload fork 3 hugetlb 32 await seen sleep 2.5";
        let job = lab.submit(lab.alice, "--mem=300M", script);
        let usage = wait_for("all three to have their pages", || {
            let lines = lab.sh(lab.alice, &format!("oomtrace usage --json {}", job.id)).stdout;
            let usage: Value = lines.lines().next()?.parse().ok()?;
            (usage.at("memory.hugetlb_bytes") == 96 << 20).then_some(usage)
        });
        usage.assert_near("memory.used_bytes", 96, 0);
        lab.write("seen", "");
        job.wait()
    });
    job.end().assert_near("memory.peak_bytes", 96, 1);
}

fn tmpfs_files_count_beside_the_program(lab: &Lab) {
    let script = "head -c 60M /dev/zero >/dev/shm/kept; workload touch 40; rm /dev/shm/kept";
    task_that_runs(lab, script).assert_near(PEAK, 100, 1);
}

fn a_steps_peak_is_the_highest_total_and_no_sum_of_peaks(lab: &Lab) {
    let (job, _) = lab.srun(
        "--mem=300M -n3",
        "case $SLURM_PROCID in
         0) exec workload touch 20 mark steady await late ;;
         1) exec workload await steady touch 60 free mark early await late ;;
         2) exec workload await early touch 80 free mark late ;;
         esac",
    );
    for (task, peak) in [(0, 20), (1, 60), (2, 80)] {
        job.task_end("0", task).assert_near(PEAK, peak, 1);
    }
    job.step_end("0").assert_near(PEAK, 100, 2);
    job.end().assert_near(PEAK, 100, 2);
}

fn a_cgroup_below_a_task_counts_toward_it(lab: &Lab) {
    let script = "exec workload touch 20 mark pid await moved touch 50 free mark done await back";
    let job = lab.submit(lab.alice, "--mem=300M", script);
    let pid = lab.marked("pid");
    let task = Cgroup::of(lab, pid);
    let control = |change| {
        if lab.node.has(Need::CgroupV2) {
            task.write("cgroup.subtree_control", change);
        }
    };
    let inner = task.child("container");
    inner.adopt(pid);
    control("+memory");
    lab.write("moved", "");
    lab.await_file("done");
    control("-memory");
    task.adopt(pid);
    fs::remove_dir(inner.path()).unwrap();
    lab.write("back", "");
    job.wait().task_end("batch", 0).assert_near(PEAK, 70, 1);
}

fn a_scripts_commands_are_itemised(lab: &Lab) {
    let job = lab.sbatch(
        "--mem=300M",
        "for name in prepare solve plot; do cp /run/lab/bin/workload $name; done
         ./prepare touch 30; ./prepare touch 20; ./solve touch 90; ./plot touch 10 sleep 1",
    );
    let task = job.task_end("batch", 0);
    for (name, count, peak) in [("solve", 1, 90), ("prepare", 2, 30), ("plot", 1, 10)] {
        let command = task.row("commands", json!({"name": name, "count": count}));
        command.assert_near("peak_bytes", peak, 0);
    }
    let seconds =
        |name, kind| task.row("commands", json!({"name": name})).at(kind).as_f64().unwrap();
    assert!(seconds("solve", "cpu_seconds") > 0.0, "{task}");
    assert!(seconds("plot", "wall_seconds") >= seconds("plot", "cpu_seconds") + 0.9, "{task}");
}

fn a_small_command_does_not_inherit_the_peak_of_its_large_parent(lab: &Lab) {
    let task = task_that_runs(lab, r#"perl -e '$a = "x"; $a x= 80 << 20; system "uname"'"#);
    task.row("commands", json!({"name": "perl"})).assert_near("peak_bytes", 80, 1);
    task.row("commands", json!({"name": "uname"})).assert_near("peak_bytes", 0, 0);
}
