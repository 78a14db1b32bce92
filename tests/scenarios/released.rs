//! What a released version stored still opens, whole.
//!
//! `tests/released/0.1.0` holds the history, the log and the export folder of one daemon of that
//! version. It saw a job killed, a job of another user spared and an array of two, then crashed.

use std::fs;

use oomtrace_tests::{Fields, Lab, Setup, Value, assert_says, json, scenarios};

scenarios! {
    the_history_log_and_export_of_the_first_release_open_whole: Setup::new().without_daemon(),
}

const LOG: &str = include_str!("../released/0.1.0/events.jsonl");
const HISTORY: &[u8] = include_bytes!("../released/0.1.0/history.db");
const EXPORT: &[u8] = include_bytes!("../released/0.1.0/export.tar.gz");
const JOBS: [&str; 4] = ["25973000", "25973001", "25973002_0", "25973002_1"];

fn the_history_log_and_export_of_the_first_release_open_whole(lab: &Lab) {
    lab.write("events.jsonl", LOG);
    fs::write(lab.folder.join("history.db"), HISTORY).unwrap();
    fs::write(lab.folder.join("export.tar.gz"), EXPORT).unwrap();
    let unpack =
        "install -D -m 600 history.db state/history.db; tar --numeric-owner -xpf export.tar.gz";
    lab.sh(lab.root, unpack).ok();
    let _daemon = lab.trace("daemon --json --state-dir state --keep-days 65535");

    let stored = LOG.lines().map(|line| line.parse::<Value>().unwrap());
    let of_interest = ["oom_kill", "task_end", "step_end", "job_end"];
    let stored: Vec<_> =
        stored.filter(|line| of_interest.iter().any(|it| line["event"]["action"] == *it)).collect();
    assert_eq!(stored.len(), 21);

    for source in ["", "--from events.jsonl", "--from export"] {
        let read = |job| {
            let both =
                format!("for it in explain report; do oomtrace $it {job} --json {source}; done");
            lab.sh(lab.root, &both).stdout
        };
        let text = JOBS.map(read).concat();
        let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        for line in &stored {
            let sequence = line["event"]["sequence"].clone();
            let mut copies = lines.iter().filter(|it| it.has(&json!({"event.sequence": sequence})));
            let copy = copies.next().unwrap_or_else(|| panic!("{source}: {line} is missing"));
            assert_within(line, copy);
        }
        let told = lab.sh(lab.root, &format!("oomtrace explain {} {source}", JOBS[0])).stdout;
        assert_says(&told, "workload (pid 377, task 0) was killed");
        assert_says(&told, "60 MiB");
    }
}

/// Checks that every field of `old` is in `new`, with its value.
#[track_caller]
fn assert_within(old: &Value, new: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, it)| assert_within(it, &new[name])),
        Value::Array(rows) => {
            rows.iter().enumerate().for_each(|(at, it)| assert_within(it, &new[at]))
        }
        _ => assert_eq!(old, new),
    }
}
