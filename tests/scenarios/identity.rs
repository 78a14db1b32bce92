//! An answer stays with its own job, whatever else has had its number or its variables.

use jiff::Timestamp;
use oomtrace_tests::{
    Fields, Job, Lab, Output, Setup, assert_lacks, assert_says, json, scenarios, wait_for,
};

scenarios! {
    // A setting of its own gives it a lab in which it submits the first job.
    a_new_job_with_an_old_jobs_id_gets_none_of_its_record: Setup::new().slurm_conf("MinJobAge=301"),
    logs_of_two_clusters_are_not_joined_by_a_job_id,
    a_job_submitted_by_an_element_is_not_that_element,
    an_array_submitted_by_an_element_is_known_by_its_own_id,
    a_job_submitted_by_a_requeued_job_is_on_its_first_attempt,
    an_attempt_that_ran_before_the_daemon_stops_an_all_clear: Setup::new().without_daemon().alone(),
    roots_job_stays_roots_when_it_runs_a_program_as_another_user,
}

#[track_caller]
fn ask(lab: &Lab, question: &str) -> Output {
    lab.sh(lab.alice, &format!("oomtrace {question}"))
}

/// The command that an answer ends with.
fn follow(lab: &Lab, answer: &str) -> Output {
    lab.sh(lab.alice, answer.lines().last().unwrap())
}

/// Waits for the job whose id `sbatch --parsable` has written to this file.
fn submitted<'a>(lab: &'a Lab, file: &str) -> Job<'a> {
    lab.job(lab.marked(file)).wait()
}

fn a_new_job_with_an_old_jobs_id_gets_none_of_its_record(lab: &Lab) {
    let id = lab.sbatch("--mem=40M", "workload grow").id;
    let stop = "p=$(cat /run/slurmctld.pid); kill $p; while [ -e /proc/$p/exe ]; do sleep 1; done";
    lab.sh(lab.root, &format!("{stop}; rm /run/lab/state/job_state*; sleep 2")).ok();
    let _controller = lab.spawn(lab.root, "exec slurmctld -D -c");
    // A `slurmd` registers again when it rereads its settings.
    let idle =
        "sinfo -ho %t | grep -x idle || { kill -HUP $(cat /run/slurmd-*.pid); sleep 2; false; }";
    wait_for("the node", || (lab.sh(lab.root, idle).code == 0).then_some(()));
    let script = "workload touch 70; oomtrace explain $SLURM_JOB_ID >inside; echo $? >status";
    assert_eq!(lab.submit(lab.alice, "--mem=200M", script).id, id);
    wait_for("the second job", || (lab.job(id).events("job_end").len() == 2).then_some(()));

    assert_eq!(lab.read("status"), "3\n");
    assert_says(&lab.read("inside"), "still running, and so far has lost no process");
    let answer = ask(lab, &format!("explain {id}")).exits(1).stdout;
    assert_says(&answer, &format!("The id {id} has also been used by 1 other job"));
    assert_says(&follow(lab, &answer).ok(), "The job's limit of 40 MiB was full");
    let report = ask(lab, &format!("report {id}")).ok();
    assert_says(&report, "of its 200 MiB");
    assert_lacks(&report, "was killed");
    assert_says(&follow(lab, &report).ok(), "of its 40 MiB");
}

fn logs_of_two_clusters_are_not_joined_by_a_job_id(lab: &Lab) {
    let killed = lab.sbatch("--mem=40M", "workload grow");
    let spared = lab.submit(lab.bob, "--mem=90M", "workload touch 20").wait();
    let log = |job: Job| -> String {
        let events = lab.tracer().events(json!({"slurm.job_id": job.id}));
        events.iter().map(|event| format!("{event}\n")).collect()
    };
    lab.write("logs/lab", &log(killed));
    let other = log(spared).replace(r#""cluster":"lab""#, r#""cluster":"other""#);
    lab.write("logs/other", &other.replace(&spared.id.to_string(), &killed.id.to_string()));

    let explain = |options: &str| ask(lab, &format!("explain {} --from logs {options}", killed.id));
    assert_says(&explain("").exits(1).stdout, "--cluster lab");
    let began = spared.end().text("event.start").parse::<Timestamp>().unwrap().as_second();
    for options in ["--cluster lab", "--user alice"] {
        assert_says(&explain(options).ok(), "The job's limit of 40 MiB was full");
    }
    explain(&format!("--cluster other --at {}", Timestamp::from_second(began - 1).unwrap()))
        .exits(3);
}

fn a_job_submitted_by_an_element_is_not_that_element(lab: &Lab) {
    for shell in ["sh", "bash"] {
        let submit = format!("sbatch --parsable --mem=40M --wrap 'workload grow' >id-{shell}");
        let script = format!("#!/bin/{shell}\n[ $SLURM_ARRAY_TASK_ID = 6 ] || {submit}\n");
        lab.write(shell, &script);
        lab.sh(lab.alice, &format!("sbatch --parsable --array=5-6 ./{shell} >array-{shell}")).ok();
        let array = submitted(lab, &format!("array-{shell}")).id;
        let heir = submitted(lab, &format!("id-{shell}"));
        lab.tracer().event(json!({"event.action": "job_end", "slurm.array_job_id": array, "slurm.array_task_id": 5}));

        heir.kill()
            .assert(json!({"slurm.array_job_id": null, "slurm.unconfirmed.array_task_id": 5}));
        for id in [format!("{array}"), format!("{array}_5")] {
            assert_lacks(&ask(lab, &format!("explain {id}")).exits(1).stdout, "Left out");
        }
        assert_says(
            &ask(lab, &format!("explain {}", heir.id)).ok(),
            &format!("Job {} step", heir.id),
        );
    }
}

fn an_array_submitted_by_an_element_is_known_by_its_own_id(lab: &Lab) {
    lab.write("inner", "#!/bin/sh\n[ $SLURM_ARRAY_TASK_ID = 1 ] || workload grow\n");
    lab.sbatch("--array=7", "sbatch --parsable --mem=40M --array=0-1 inner >id");
    let inner = submitted(lab, "id").id;
    lab.tracer().event(json!({"event.action": "job_end", "slurm.unconfirmed.array_job_id": inner}));
    for id in [format!("{inner}"), format!("{inner}_0")] {
        assert_says(&ask(lab, &format!("explain {id}")).ok(), &format!("Job {inner}_0"));
    }
    // Where Slurm cannot be asked, the kill is named and there is no all-clear.
    let alone = lab.sh(lab.alice, &format!("PATH=/run/lab/bin oomtrace explain {inner}")).exits(3);
    assert_says(&alone.stdout, "(1 killed)");
    assert_says(&follow(lab, &alone.stdout).ok(), "out of memory");
}

fn a_job_submitted_by_a_requeued_job_is_on_its_first_attempt(lab: &Lab) {
    let script = r#"[ "$SLURM_RESTART_COUNT" ] || exec workload mark first await never
        sbatch --parsable --wrap true >by-sh; bash -c 'sbatch --parsable --wrap true >by-bash; :'"#;
    let driver = lab.submit(lab.alice, "--requeue", script);
    lab.await_file("first");
    driver.requeue();
    for heir in ["by-sh", "by-bash"].map(|file| submitted(lab, file)) {
        heir.end()
            .assert(json!({"slurm.restart_count": null, "slurm.unconfirmed.restart_count": 1}));
        ask(lab, &format!("explain {}", heir.id)).exits(1);
    }
}

fn an_attempt_that_ran_before_the_daemon_stops_an_all_clear(lab: &Lab) {
    let script = r#"[ "$SLURM_RESTART_COUNT" ] && exit; workload grow; : >killed; sleep 600"#;
    let job = lab.submit(lab.alice, "--mem=40M --requeue", script);
    lab.await_file("killed");
    lab.sh(lab.root, &format!("scontrol requeuehold {}", job.id)).ok();
    job.end();
    let daemon = lab.trace("daemon --json --state-dir state");
    let start =
        format!("sleep 2; scontrol release {0} && scontrol update JobId={0} StartTime=now", job.id);
    wait_for("the job to be pending", || (lab.sh(lab.root, &start).code == 0).then_some(()));
    daemon.event(
        json!({"event.action": "job_end", "slurm.job_id": job.id, "slurm.restart_count": 1}),
    );
    let answer = ask(lab, &format!("explain {}", job.id)).exits(3).stdout;
    assert_says(&answer, "was requeued, and its attempt 1 is not on record");
}

fn roots_job_stays_roots_when_it_runs_a_program_as_another_user(lab: &Lab) {
    let as_bob = format!("setpriv --reuid={}", lab.bob.uid);
    let script = format!(
        "{as_bob} true; srun {as_bob} true
         {as_bob} workload touch 5 mark ready await traced; workload grow; exit 7"
    );
    let job = lab.submit(lab.root, "--mem=60M", &script);
    lab.await_file("ready");
    let late = lab.trace("watch --json");
    lab.sh(lab.bob, &format!("oomtrace report {}", job.id)).exits(3);
    lab.write("traced", "");
    job.wait();

    for tracer in [lab.tracer(), &late] {
        let end = tracer.event(json!({"event.action": "job_end", "slurm.job_id": job.id}));
        end.assert(json!({"user.id": "0"}));
    }
    job.task_end("batch", 0).assert(json!({"process.exit_code": 7}));
    lab.sh(lab.bob, &format!("oomtrace explain {}", job.id)).exits(3);
}
