//! `watch`, beside the lab's daemon.

use nix::sys::signal::Signal;
use oomtrace_tests::{Fields, Lab, Need, Setup, Value, assert_lacks, assert_says, json, scenarios};

scenarios! {
    a_signal_or_a_closed_pipe_ends_watch_cleanly,
    watch_can_follow_one_job_and_keep_its_arguments,
    text_has_colour_only_on_a_terminal_and_without_no_color: Setup::new().needs(Need::Native),
}

fn a_signal_or_a_closed_pipe_ends_watch_cleanly(lab: &Lab) {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let output = lab.trace("watch --json").stop(signal).ok();
        let events: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
        events.last().unwrap().assert(json!({"event.action": "tracer_stop"}));
        let numbers = events.iter().map(|event| event.number("event.sequence"));
        assert!(numbers.eq(1..=events.len() as u64), "{output}");
    }
    let first = lab.sh(lab.root, "{ oomtrace watch --json; echo $? >status; } | head -n 1").ok();
    assert_says(&first, "tracer_start");
    assert_eq!(lab.read("status"), "0\n");
}

fn watch_can_follow_one_job_and_keep_its_arguments(lab: &Lab) {
    let followed = lab.submit(lab.alice, "--mem=40M", "workload await go grow");
    let watch = lab.trace(&format!("watch --json --args --job {}", followed.id));
    let other = lab.sbatch("--mem=40M", "workload grow");
    lab.write("go", "");

    let kill = watch.event(json!({"event.action": "oom_kill"}));
    kill.assert(json!({"slurm.job_id": followed.id, "process.args.2": "go"}));
    assert!(watch.events(json!({"slurm.job_id": other.id})).is_empty());
    followed.wait().kill().assert(json!({"process.args": null}));
}

fn text_has_colour_only_on_a_terminal_and_without_no_color(lab: &Lab) {
    let job = lab.submit(lab.alice, "--mem=40M", "workload await go grow");
    let on_terminal = |environment: &str| {
        let watch = format!("TERM=xterm {environment} exec oomtrace watch --job {}", job.id);
        lab.spawn(lab.root, &format!("exec script --quiet --command '{watch}' /dev/null"))
    };
    let watches = [on_terminal(""), on_terminal("NO_COLOR=1")];
    let shown = |phrase: &str| {
        watches.each_ref().map(|watch| {
            oomtrace_tests::wait_for(phrase, || {
                Some(watch.stdout()).filter(|it| it.contains(phrase))
            })
        })
    };
    shown("\n");
    lab.write("go", "");

    let [coloured, plain] = shown("--mem=");
    assert_says(&coloured, "\x1b[");
    assert_lacks(&plain, "\x1b");
    assert_lacks(&job.wait().explanation(), "\x1b");
}
