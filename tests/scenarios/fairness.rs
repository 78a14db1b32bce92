//! No user spoils, or sees, another's answers.

use std::{fs::File, time::Instant};

use oomtrace_tests::{
    Cgroup, Fields, Lab, Need, Setup, User, Value, assert_lacks, assert_says, json, scenarios,
    wait_for,
};

use crate::by_hand::{map, remove, with_children};

scenarios! {
    a_flood_of_command_names_costs_a_neighbour_nothing: Setup::new().alone().needs(Need::Native),
    routine_signals_are_counted_and_other_deaths_are_bounded_in_rate: Setup::new().needs(Need::Native),
    a_full_store_drops_the_events_of_whoever_holds_the_most: Setup::new().without_daemon().alone().needs(Need::Native),
    cgroups_nested_1600_deep_mark_their_own_job_and_no_other: Setup::new().alone().needs(Need::Guest).needs(Need::CgroupV1),
    a_group_kill_across_jobs_shows_each_owner_only_their_own: Setup::new().alone().needs(Need::Guest).needs(Need::CgroupV2),
    an_entry_left_by_a_missed_exit_lends_no_arguments_to_the_next_process,
}

fn a_flood_of_command_names_costs_a_neighbour_nothing(lab: &Lab) {
    lab.sh(lab.root, "mkdir bin; for i in $(seq 250); do ln -s /bin/true bin/name$i; done").ok();
    lab.write("task", "for name in bin/*; do $name; done; echo >>ready; exec flock -s gate true");
    let gate = File::create(lab.folder.join("gate")).unwrap();
    gate.lock().unwrap();
    let early = lab.submit(lab.bob, "", "workload await flooded; env true");
    let flood = lab.submit(lab.alice, "--mem=1G -n140", "srun sh task");
    wait_for("the flood", || (lab.read("ready").len() == 140).then_some(()));
    lab.write("flooded", "");
    let late = lab.submit(lab.bob, "", "workload touch 5; env true");

    for neighbour in [early.wait(), late.wait()] {
        let task = neighbour.task_end("batch", 0);
        for name in ["workload", "env", "true"] {
            task.row("commands", json!({"name": name})).assert(json!({"count": 1}));
        }
        lab.sh(lab.bob, &format!("oomtrace explain {}", neighbour.id)).exits(1);
    }
    gate.unlock().unwrap();
    flood.wait().end().assert(json!({"oomtrace.complete": true}));
}

fn routine_signals_are_counted_and_other_deaths_are_bounded_in_rate(lab: &Lab) {
    let workers = |signal| {
        format!(
            "perl -e 'for (1..2000) {{ if ($p = fork) {{ kill {signal}, $p; wait }} else {{ sleep }} }}'"
        )
    };
    let routine =
        lab.sbatch("", &format!("for i in $(seq 300); do yes | head -1; done; {}", workers(15)));
    assert_eq!(routine.events("process_exit"), [Value::Null; 0]);
    let task = routine.task_end("batch", 0);
    task.row("commands", json!({"name": "yes"})).assert(json!({"signalled": 300}));
    task.row("commands", json!({"name": "perl"})).assert(json!({"signalled": 2000}));

    let start = Instant::now();
    let forceful = lab.sbatch("--mem=40M", &format!("{}; workload grow", workers(9)));
    let lines =
        lab.tracer().events(json!({"slurm.job_id": forceful.id, "process.name": "perl"})).len()
            as u64;
    assert!((500..=501 + start.elapsed().as_secs()).contains(&lines), "{lines} lines");
    assert!(forceful.end().number("events_omitted") >= 2000 - lines);
    forceful.end().assert(json!({"oom_kills": 1, "oomtrace.complete": true}));
}

fn a_full_store_drops_the_events_of_whoever_holds_the_most(lab: &Lab) {
    let _daemon = lab.trace("daemon --json --state-dir state --store-size 1M");
    let early = lab.sbatch("--mem=40M", "workload grow").id;
    let script =
        "for i in $(seq 300); do workload grow; done; for i in 1 2 3 4; do srun true; done";
    let flood = lab.submit(lab.bob, "--mem=150M -n100", script).wait().id;
    let kills =
        || lab.sh(lab.bob, &format!("oomtrace explain --json {flood}")).ok().lines().count();
    wait_for("the flood's first kills to go", || (kills() < 300).then_some(()));
    let answer = lab.sh(lab.alice, &format!("oomtrace explain {early}")).ok();
    assert_says(&answer, "The batch script exited with status 137");
}

fn cgroups_nested_1600_deep_mark_their_own_job_and_no_other(lab: &Lab) {
    let deep = lab.submit(lab.alice, "--mem=400M", "workload mark ready await nested");
    let task = Cgroup::of(lab, lab.marked("ready"));
    let perl = |script| {
        lab.sh(lab.root, &format!("cd {}; perl -e '{script}'", task.path().display())).ok()
    };
    perl("mkdir q(a) and chdir q(a) or die for 1..1600");
    let late = lab.trace("watch --json");
    let neighbour = lab.submit(lab.bob, "", "true").wait();
    perl("1 while chdir q(a); chdir q(..) and rmdir q(a) or die for 1..1600");
    lab.write("nested", "");

    deep.wait().end().assert(json!({"oomtrace.complete": false}));
    late.event(json!({"event.action": "job_end", "slurm.job_id": deep.id}));
    neighbour.end().assert(json!({"oomtrace.complete": true}));
}

fn a_group_kill_across_jobs_shows_each_owner_only_their_own(lab: &Lab) {
    let above = with_children(lab, Cgroup::new(lab, "above"));
    above.write("memory.oom.group", 1);
    above.limit(Some(80));
    let start = |user: User, verbs| {
        let (name, uid) = (user.name, user.uid);
        let job = with_children(
            lab,
            with_children(lab, above.child(&format!("uid_{uid}"))).child(&format!("job_{uid}")),
        );
        let step = job.child("step_0");
        let enter = format!("echo 0 >{}/cgroup.procs", step.path().display());
        let run = format!("exec setpriv --reuid={uid} ./of-{name} doomed {verbs}");
        (
            lab.spawn(lab.root, &format!("cp /run/lab/bin/workload of-{name}; {enter}; {run}")),
            step,
            job,
        )
    };
    let jobs =
        [start(lab.alice, "touch 10 mark ready await never"), start(lab.bob, "await ready grow")];
    for (mut process, step, job) in jobs {
        process.wait().exits(137);
        [step, job].iter().for_each(remove);
    }
    for (owner, other) in [(lab.alice, lab.bob), (lab.bob, lab.alice)] {
        let kill = lab.sh(owner, &format!("oomtrace explain --json {}", owner.uid)).ok();
        assert_says(&kill, &format!("of-{}", owner.name));
        assert_lacks(&kill, &format!("of-{}", other.name));
        assert_lacks(&kill, &format!("job_{}", other.uid));
        let unredacted =
            lab.tracer().event(json!({"event.action": "oom_kill", "slurm.job_id": owner.uid}));
        assert!(
            unredacted
                .rows("oom.processes")
                .iter()
                .all(|row| row.text("user.id") == owner.uid.to_string()),
            "{unredacted}"
        );
    }
}

/// No exit can be made to go missing on demand, so this leaves behind what one would.
fn an_entry_left_by_a_missed_exit_lends_no_arguments_to_the_next_process(lab: &Lab) {
    let bobs = lab.submit(lab.bob, "", "workload mark bobs-secret await planted");
    let job = lab.submit(lab.alice, "--mem=40M", "workload fork 1 mark child await planted grow");
    let (earlier, child) = (lab.marked("bobs-secret"), lab.marked("child"));
    let mut processes =
        map::<u32, [u8; size_of::<tracer_common::Process>()]>(lab.tracer(), "PROCESSES");
    processes.insert(child, processes.get(&earlier, 0).unwrap(), 0).unwrap();
    lab.write("planted", "");

    let answer = lab.sh(lab.alice, &format!("oomtrace explain {}", job.wait().id)).ok();
    assert_says(&answer, "workload fork 1 mark child");
    assert_lacks(&answer, "secret");
    bobs.wait();
}
