//! The tracer under more than a node should ever ask of it.

use std::{fs, thread, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use oomtrace_tests::{Fields, Lab, Need, Setup, Tracer, assert_says, json, scenarios, wait_for};
use serde_json::Value;

use crate::by_hand::{job_by_hand, map, number, remove, step_by_hand, with_children};

/// What a tracer sees is the whole machine, so these keep the lab's other tracers out of it.
fn apart() -> Setup {
    Setup::new().without_daemon().alone()
}

scenarios! {
    a_storm_of_200_000_processes_hides_none_of_50_kills: apart().needs(Need::Native),
    a_probe_that_is_preempted_misses_nothing_and_counts_nothing_twice: apart().needs(Need::Preemption),
    what_a_stopped_tracer_drops_is_the_flooding_jobs_and_never_a_kill: apart().needs(Need::Native),
    many_cgroups_come_and_go_and_leave_nothing_behind: apart().needs(Need::Native),
    a_job_past_its_share_of_cgroups_is_marked_alone_and_its_kills_are_reported: apart().needs(Need::Native),
    a_job_whose_cgroup_is_left_behind_ends_and_can_begin_again,
    a_process_whose_proc_files_hang_stalls_nothing: apart(),
    a_step_of_the_wall_clock_changes_no_order_or_duration: apart().needs(Need::Guest),
}

/// Forks so many times under the name `brief`, in two loops side by side.
fn storm(lab: &Lab, processes: u64) -> String {
    lab.sh(lab.root, "ln -s /run/lab/bin/workload brief").ok();
    format!("./brief storm {0} & ./brief storm {0} &", (processes - 2) / 2)
}

fn a_storm_of_200_000_processes_hides_none_of_50_kills(lab: &Lab) {
    let script = format!(
        "{} for i in $(seq 50); do workload grow; sleep 0.1; done; wait",
        storm(lab, 200_000)
    );
    let job = lab.sbatch("--mem=60M -c2", &script);

    job.end().assert(json!({"oom_kills": 50, "oomtrace.complete": true}));
    assert_eq!(job.kills().len(), 50);
    let task = job.task_end("batch", 0);
    task.row("commands", json!({"name": "brief"})).assert(json!({"count": 200_000}));
    task.row("commands", json!({"name": "workload"})).assert(json!({"count": 50}));
}

fn a_probe_that_is_preempted_misses_nothing_and_counts_nothing_twice(lab: &Lab) {
    // A real-time thread that wakes takes the CPU at once. With two loops, both twins can be held
    // up only when no third process is left to end.
    let wake = "perl -e 'select undef, undef, undef, 0.001 while 1'";
    let _waker = lab.spawn(lab.root, &format!("exec taskset 1 chrt --fifo 1 {wake}"));
    let execs = "for i in $(seq 300); do /bin/true; done";
    let script = format!("taskset -p 1 $$; {} wait; {execs} & {execs}; wait", storm(lab, 3000));
    let job = lab.sbatch("--mem=60M -c2", &script);

    job.end().assert(json!({"oomtrace.complete": true}));
    let task = job.task_end("batch", 0);
    task.row("commands", json!({"name": "brief"})).assert(json!({"count": 3000}));
    task.row("commands", json!({"name": "true"})).assert(json!({"count": 600}));
    let skips = format!("grep -h '^recursion_misses:.[1-9]' /proc/{}/fdinfo/*", lab.tracer().pid());
    assert_says(&lab.sh(lab.root, &skips).ok(), "recursion_misses");
}

fn what_a_stopped_tracer_drops_is_the_flooding_jobs_and_never_a_kill(lab: &Lab) {
    let tracer = lab.trace("watch --json --exits all");
    let script = format!(
        "workload mark ready await stopped; {} wait; for i in $(seq 20); do workload grow; done
         workload mark stormed await continued",
        storm(lab, 20_000)
    );
    let job = lab.submit(lab.alice, "--mem=60M -c2", &script);
    let signal = |signal| kill(Pid::from_raw(tracer.pid().cast_signed()), signal).unwrap();
    lab.await_file("ready");
    signal(Signal::SIGSTOP);
    lab.write("stopped", "");
    lab.await_file("stormed");
    let neighbour = lab.submit(lab.bob, "--mem=60M --job-name=quiet", "workload touch 20").wait();
    signal(Signal::SIGCONT);
    let lost = tracer
        .event(json!({"event.action": "events_lost", "slurm.job_id": job.id, "lost.kills": 0}));
    // The next tick takes up the commands whose announcement was among the lost.
    thread::sleep(Duration::from_secs(2));
    lab.write("continued", "");

    let of_job = |action| json!({"event.action": action, "slurm.job_id": job.id});
    tracer.event(of_job("job_end")).assert(json!({"oom_kills": 20, "oomtrace.complete": false}));
    assert_eq!(tracer.events(of_job("oom_kill")).len(), 20);
    tracer
        .event(json!({"event.action": "job_end", "slurm.job_id": neighbour.id}))
        .assert(json!({"slurm.job_name": "quiet", "oomtrace.complete": true}));
    let exits =
        tracer.events(json!({"slurm.job_id": job.id, "process.name": "brief"})).len() as u64;
    assert!(exits < 20_000 && exits + lost.number("lost.records") >= 20_000, "{exits} and {lost}");
    tracer
        .event(of_job("task_end"))
        .row("commands", json!({"name": "brief"}))
        .assert(json!({"count": 20_000}));
}

/// The entries in the tracer's map of cgroups, its open descriptors, and its heap in KiB.
fn holdings(tracer: &Tracer) -> (usize, usize, u64) {
    let groups = map::<u64, [u8; size_of::<tracer_common::Group>()]>(tracer, "GROUPS");
    let files = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap();
    let heap = number(format!("/proc/{}/status", tracer.pid()), "RssAnon:");
    (groups.keys().count(), files.count(), heap.unwrap())
}

fn many_cgroups_come_and_go_and_leave_nothing_behind(lab: &Lab) {
    let (groups, descriptors, heap) = holdings(lab.tracer());
    let (id, step) = step_by_hand(lab);
    // A job with no process would be taken for ended.
    let (keeper, other_step) =
        (lab.spawn(lab.root, "exec sleep 600"), step.above("step_").child("step_1"));
    other_step.adopt(keeper.pid());
    let tasks: Vec<_> = (0..4096).map(|task| step.child(&format!("task_{task}"))).collect();
    let script = format!(
        "for task in {}/task_*; do echo 0 >$task/cgroup.procs; /bin/true; done",
        step.path().display()
    );
    lab.sh(lab.root, &script).ok();
    assert!(holdings(lab.tracer()).0 >= 4096 + 2);
    tasks.iter().for_each(remove);
    (0..100_000).for_each(|task| remove(&step.child(&format!("task_{task}"))));
    drop(keeper);
    remove(&other_step);
    remove(&step);
    remove(&step.above("step_"));

    let of_job = |action| json!({"event.action": action, "slurm.job_id": id});
    lab.tracer().event(of_job("job_end")).assert(json!({"oomtrace.complete": true}));
    assert_eq!(lab.tracer().events(of_job("task_end")).len(), 4096);
    wait_for("the tracer to hold what it held", || {
        let now = holdings(lab.tracer());
        (now.0 <= groups && now.1 == descriptors && now.2 < heap + 2048).then_some(())
    });
}

fn a_job_past_its_share_of_cgroups_is_marked_alone_and_its_kills_are_reported(lab: &Lab) {
    let (id, step) = step_by_hand(lab);
    let tasks: Vec<_> = (0..16_384).map(|task| step.child(&format!("task_{task}"))).collect();
    let keeper = lab.spawn(lab.root, "exec sleep 600");
    tasks[0].adopt(keeper.pid());
    let neighbour = lab.sbatch("--mem=60M", "workload grow");
    tasks[16_000].limit(Some(40));
    let script = format!("echo 0 >{}/cgroup.procs; workload grow", tasks[16_000].path().display());
    lab.sh(lab.root, &script).exits(137);
    let of_job = |action| lab.tracer().event(json!({"event.action": action, "slurm.job_id": id}));
    let (lost, kill) = (of_job("events_lost"), of_job("oom_kill"));
    drop(keeper);
    tasks.iter().for_each(remove);

    assert_says(lost.text("message"), "beyond the job's share");
    kill.assert(json!({"slurm.task": 16_000, "oom.level": "cgroup", "oomtrace.complete": false}));
    neighbour.kill().assert(json!({"oom.cause": "one_process", "oomtrace.complete": true}));
    neighbour.end().assert(json!({"oomtrace.complete": true}));
}

fn a_job_whose_cgroup_is_left_behind_ends_and_can_begin_again(lab: &Lab) {
    let (id, job) = job_by_hand(lab);
    let job = with_children(lab, job);
    for (life, mib) in [40, 20].into_iter().enumerate() {
        let step = job.child(&format!("step_{life}"));
        lab.sh(
            lab.root,
            &format!("echo 0 >{}/cgroup.procs; workload touch {mib}", step.path().display()),
        )
        .ok();
        remove(&step);
        let ends = || lab.tracer().events(json!({"event.action": "job_end", "slurm.job_id": id}));
        wait_for("job_end", || ends().get(life).cloned()).assert_near("memory.peak_bytes", mib, 1);
    }
}

/// These files take the process's memory lock. A pipe with no writer hangs as a held lock does.
fn a_process_whose_proc_files_hang_stalls_nothing(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=60M", "workload touch 20 mark ready await stuck grow");
    let pid = lab.marked("ready");
    let hang = format!(
        "mkfifo pipe; for file in cmdline environ maps smaps; do mount --bind pipe /proc/{pid}/$file; done"
    );
    lab.sh(lab.root, &format!("set -e; {hang}")).ok();
    lab.sh(lab.root, &format!("timeout 1 cat /proc/{pid}/cmdline")).exits(124);
    let late = lab.trace("watch --json");
    lab.write("stuck", "");

    for tracer in [lab.tracer(), &late] {
        let kill = tracer.event(json!({"event.action": "oom_kill", "slurm.job_id": job.id}));
        kill.assert(json!({"process.pid": pid, "process.executable": "/run/lab/bin/workload"}));
    }
    job.wait();
}

fn a_step_of_the_wall_clock_changes_no_order_or_duration(lab: &Lab) {
    let (id, job) = job_by_hand(lab);
    job.limit(Some(40));
    let script = format!(
        "echo 0 >{}/cgroup.procs; workload grow; sleep 1 & date -s '-1 hour'; wait; workload grow",
        job.path().display()
    );
    lab.sh(lab.root, &script).exits(137);
    remove(&job);
    let end = lab.tracer().event(json!({"event.action": "job_end", "slurm.job_id": id}));
    lab.sh(lab.root, "date -s '+1 hour'").ok();

    let time =
        |event: &Value, path| event.text(path).parse::<jiff::Timestamp>().unwrap().as_second();
    let [first, second] =
        &lab.tracer().events(json!({"event.action": "oom_kill", "slurm.job_id": id}))[..]
    else {
        panic!("there were two kills");
    };
    assert!(first.number("event.sequence") < second.number("event.sequence"));
    assert!((3500..3600).contains(&(time(first, "@timestamp") - time(second, "@timestamp"))));
    assert!((1..100).contains(&(time(&end, "event.end") - time(&end, "event.start"))), "{end}");
    let slept = end.row("commands", json!({"name": "sleep"})).at("wall_seconds").as_f64().unwrap();
    assert!((1.0..10.0).contains(&slept), "{end}");
}
