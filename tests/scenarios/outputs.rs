//! `--export`, `--on-kill` and `--metrics`.

use std::path::Path;

use nix::sys::signal::Signal;
use oomtrace_tests::{
    Fields, Lab, MIB, Need, Setup, Value, assert_lacks, assert_says, json, scenarios, wait_for,
};

scenarios! {
    an_exported_job_is_explained_to_its_owner_where_no_daemon_runs: own_daemon(),
    earlier_runs_and_kills_are_found_in_the_export_folder: own_daemon(),
    links_in_a_users_export_folder_lead_the_daemon_nowhere: own_daemon(),
    root_believes_only_the_export_folder_of_the_jobs_owner: own_daemon(),
on_kill_is_bounded_in_rate_for_each_user: own_daemon(),
    on_kill_is_bounded_in_time: own_daemon(),
    the_on_kill_example_tells_a_job_that_hangs: own_daemon().needs(Need::Native),
    prometheus_scrapes_a_jobs_series_until_the_job_ends: own_daemon().needs(Need::Native),
    the_alert_rules_pass_their_tests: Setup::new().needs(Need::Native),
    a_bad_option_gets_one_line_with_the_remedy: own_daemon(),
}

const DAEMON: &str = "daemon --json --state-dir state";

fn own_daemon() -> Setup {
    Setup::new().without_daemon().alone()
}

fn an_exported_job_is_explained_to_its_owner_where_no_daemon_runs(lab: &Lab) {
    // The folder comes late, as a mount can.
    let daemon = lab.trace(&format!("{DAEMON} --export shared"));
    let array = lab.sbatch("--mem=40M --array=3", "workload grow").id;
    lab.sh(lab.root, "mkdir -m 755 shared").ok();
    let file = format!("shared/{}/{array}/{array}.{}.jsonl", lab.alice.uid, lab.nodes[0]);
    wait_for("the export", || lab.read(&file).contains("job_end").then_some(()));
    assert_says(&daemon.stop(Signal::SIGTERM).exits(0).stderr, "cannot export to shared");

    let ask =
        |user, question: &str| lab.sh(user, &format!("OOMTRACE_EXPORT=shared oomtrace {question}"));
    for user in [lab.alice, lab.root] {
        assert_says(&ask(user, &format!("explain {array}_3")).ok(), "out of memory");
        assert_says(&ask(user, &format!("report --json {array}")).ok(), "job_end");
    }
    ask(lab.bob, &format!("explain {array}")).exits(3);
    assert_says(&lab.sh(lab.bob, &format!("cat {file}")).exits(1).stderr, "Permission denied");
}

fn earlier_runs_and_kills_are_found_in_the_export_folder(lab: &Lab) {
    lab.sh(lab.root, "mkdir -m 755 shared").ok();
    let daemon = lab.trace(&format!("{DAEMON} --export shared"));
    let weekly = format!("workload doomed {}", "touch 4 ".repeat(30));
    let ids = [
        ("--mem=200M -J weekly", &*weekly),
        ("--mem=30M -J weekly", &weekly),
        ("--mem=40M -J endless", "workload grow"),
        ("--mem=40M -J endless", "workload grow"),
    ]
    .map(|(options, script)| lab.sbatch(options, script).id);
    let file = format!("shared/{}/{id}/{id}.{}.jsonl", lab.alice.uid, lab.nodes[0], id = ids[3]);
    wait_for("the export", || lab.read(&file).contains("job_end").then_some(()));
    daemon.stop(Signal::SIGTERM);

    let explain = |id| lab.sh(lab.alice, &format!("oomtrace explain --export shared {id}")).ok();
    assert_says(&explain(ids[1]), &format!("job {} of the same name ran to its end", ids[0]));
    assert_says(&explain(ids[2]), "--mem=120M: about 3 times as much");
    assert_says(&explain(ids[3]), "--mem=100M: about 2.5 times as much");
}

fn links_in_a_users_export_folder_lead_the_daemon_nowhere(lab: &Lab) {
    lab.sh(lab.root, "mkdir -m 755 shared private; echo precious >private/file").ok();
    let daemon = lab.trace(&format!("{DAEMON} --export shared"));
    let (home, host) = (format!("shared/{}", lab.alice.uid), &lab.nodes[0]);
    lab.sbatch("", "true");
    lab.await_file(&home);
    let plant = |links: &str| lab.sbatch("", &format!("J=$SLURM_JOB_ID; cd {home} && {links}")).id;
    plant("ln -s ../../private $J");
    let last = plant(&format!(
        "mkdir $J && for name in $J.{host}.jsonl .$J.{host}.jsonl.new; do
             ln -s ../../../private/file $J/$name
         done"
    ));
    let file = format!("{home}/{last}/{last}.{host}.jsonl");
    wait_for("the export", || lab.read(&file).contains("job_end").then_some(()));

    assert_says(&daemon.stop(Signal::SIGTERM).stderr, "is not a folder");
    let private = lab.sh(lab.root, "cd private; stat -c %u . file; ls -A; cat file");
    assert_eq!(private.ok(), "0\n0\nfile\nprecious\n");
}

fn root_believes_only_the_export_folder_of_the_jobs_owner(lab: &Lab) {
    lab.sh(lab.root, "mkdir -m 755 shared").ok();
    let daemon = lab.trace(&format!("{DAEMON} --export shared"));
    let healthy = lab.sbatch("--mem=40M", "true").id;
    let killed = lab.submit(lab.bob, "--mem=40M", "workload grow").wait().id;
    let file = |uid, id| format!("shared/{uid}/{id}/{id}.{}.jsonl", lab.nodes[0]);
    let bobs = file(lab.bob.uid, killed);
    for file in [&file(lab.alice.uid, healthy), &bobs] {
        wait_for("the export", || lab.read(file).contains("job_end").then_some(()));
    }
    daemon.stop(Signal::SIGTERM);

    // Bob files his own kill, with and without his name on it, under other ids.
    let unknown = healthy + 900;
    for id in [healthy, unknown] {
        let (folder, user) = (format!("shared/{}/{id}", lab.bob.uid), r#""user":{"id":"[0-9]*"},"#);
        let copy = format!(
            "sed s/{killed}/{id}/g {bobs} | tee {folder}/a.jsonl | sed 's/{user}//' >{folder}/b.jsonl"
        );
        lab.sh(lab.bob, &format!("mkdir {folder}; {copy}")).ok();
    }
    let ask =
        |question: &str| lab.sh(lab.root, &format!("oomtrace explain --export shared {question}"));
    let answer = ask(&healthy.to_string()).exits(1);
    assert_says(&answer.stdout, "Nothing was killed");
    assert_says(&answer.stderr, &format!("user {} has files for a job {healthy}", lab.bob.uid));
    assert_says(&ask(&format!("{healthy} --user bob")).ok(), "out of memory");
    assert_says(&ask(&unknown.to_string()).stderr, "who can change them");
}

fn handed_kills(lab: &Lab, job: u32) -> Vec<Value> {
    let lines = lab.read("handed");
    let kills = lines.lines().filter_map(|line| line.parse::<Value>().ok());
    kills.filter(|kill| kill.has(&json!({"slurm.job_id": job}))).collect()
}

fn on_kill_is_bounded_in_rate_for_each_user(lab: &Lab) {
    lab.write("hook", "#!/bin/sh\necho this is not JSON; cat >>handed");
    let daemon = lab.trace(&format!("{DAEMON} --on-kill hook"));
    let many = lab.sbatch("--mem=30M", "for i in $(seq 12); do workload grow; done");
    let one = lab.submit(lab.bob, "--mem=30M", "workload grow").wait();

    let kill = wait_for("bob's kill", || handed_kills(lab, one.id).pop());
    kill.assert(json!({"process.pid": one.kill().at("process.pid"), "process.args": null}));
    assert_eq!(handed_kills(lab, many.id).len(), 10);
    let output = daemon.stop(Signal::SIGTERM);
    assert_says(&output.stderr, "skipping their kills");
    assert_lacks(&output.stdout, "this is not JSON");
}

fn on_kill_is_bounded_in_time(lab: &Lab) {
    let hook = "#!/bin/sh\n[ -e hung ] || { workload mark hung sleep 600; exit; }; cat >>handed";
    lab.write("hook", hook);
    let daemon = lab.trace(&format!("{DAEMON} --on-kill hook"));
    let job = lab.sbatch("--mem=30M", "workload grow; workload grow");
    daemon.event(json!({"event.action": "job_end", "slurm.job_id": job.id}));

    wait_for("the next kill", || handed_kills(lab, job.id).pop());
    let hung = format!("/proc/{}/exe", lab.read("hung"));
    wait_for("the hook's child to die", || (!Path::new(&hung).exists()).then_some(()));
    assert_says(&daemon.stop(Signal::SIGTERM).stderr, "killed after 10 s");
}

fn the_on_kill_example_tells_a_job_that_hangs(lab: &Lab) {
    lab.write("hook", include_str!("../../packaging/on-kill-notify"));
    let _daemon = lab.trace(&format!("{DAEMON} --on-kill hook"));
    let job = lab.submit(lab.alice, "--mem=40M", "workload mark victim grow; workload await go");
    wait_for("the notice", || job.output().contains("oomtrace: ").then_some(()));
    assert_says(&job.output(), &format!("pid {}", lab.read("victim")));
    lab.write("go", "");
    job.wait();
}

/// The lab has a network namespace of its own, so these ports are free.
fn prometheus_scrapes_a_jobs_series_until_the_job_ends(lab: &Lab) {
    let _daemon = lab.trace(&format!("{DAEMON} --metrics 127.0.0.1:9845"));
    let scrape = "{job_name: oomtrace, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:9845']}]}";
    lab.write("prometheus.yml", &format!("scrape_configs: [{scrape}]"));
    let options =
        "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:9090";
    let _prometheus = lab.spawn(lab.bob, &format!("exec prometheus {options}"));
    let query = |expression: &str| -> Option<u64> {
        let ask = format!("promtool query instant -o json http://127.0.0.1:9090 '{expression}'");
        let answer: Value = lab.sh(lab.bob, &ask).stdout.parse().ok()?;
        answer.at("0.value.1").as_str()?.parse().ok()
    };
    let script =
        "workload grow; srun --mem=60M workload touch 40 free touch 20 mark ready await go";
    let job = lab.submit(lab.alice, "--mem=100M", script);
    lab.await_file("ready");

    let series = |name, step| format!(r#"oomtrace_{name}{{jobid="{}",step="{step}"}}"#, job.id);
    let mib = |name, step| query(&series(name, step)).map(|bytes| bytes / MIB);
    wait_for("the step's use", || {
        mib("memory_used_bytes", "0").filter(|mib| (18..28).contains(mib))
    });
    wait_for("the step's peak", || {
        mib("memory_peak_bytes", "0").filter(|mib| (36..48).contains(mib))
    });
    assert_eq!(
        [mib("memory_limit_bytes", "0"), mib("memory_limit_bytes", "")],
        [Some(60), Some(100)]
    );
    assert_eq!(query(&series("killed_processes", "")), Some(1));
    assert!(query(r#"oomtrace_kills_total{level="job",cause="one_process"}"#) >= Some(1));
    lab.sh(
        lab.bob,
        "curl -sSf http://127.0.0.1:9845/metrics >page && promtool check metrics <page",
    )
    .ok();

    lab.write("go", "");
    job.wait();
    let absent = format!(r#"absent({{jobid="{}"}})"#, job.id);
    wait_for("the job's series to go", || query(&absent));
}

fn the_alert_rules_pass_their_tests(lab: &Lab) {
    lab.write("alerts.yml", include_str!("../../packaging/prometheus/alerts.yml"));
    lab.write("alerts_test.yml", include_str!("../../packaging/prometheus/alerts_test.yml"));
    lab.sh(lab.bob, "promtool check rules alerts.yml && promtool test rules alerts_test.yml").ok();
}

fn a_bad_option_gets_one_line_with_the_remedy(lab: &Lab) {
    for (setting, remedy) in [
        ("OOMTRACE_ON_KILL=missing", "--on-kill"),
        ("OOMTRACE_STORE_SIZE=4K", "--store-size"),
        ("OOMTRACE_STATE_DIR=/dev/null/state", "--state-dir"),
    ] {
        let error = lab.sh(lab.root, &format!("{setting} oomtrace daemon")).exits(2).stderr;
        assert!(error.lines().count() == 1 && error.contains(remedy), "{error}");
    }
}
