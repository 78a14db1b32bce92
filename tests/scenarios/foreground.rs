//! `watch` as a command: what it prints, how it ends, and how it refuses.

use nix::sys::signal::Signal;
use oomtrace_tests::{Fields, Lab, Output, assert_says, json, scenarios};

scenarios! {
    events_are_numbered_without_gaps_and_end_with_tracer_stop,
    a_closed_pipe_ends_it_cleanly,
    its_text_is_plain_and_fits_80_columns,
    an_ordinary_user_is_told_to_be_root,
    root_without_its_capabilities_is_told_which_it_lacks,
    a_kernel_without_btf_is_named_as_the_reason,
    a_missing_memory_controller_is_named_as_the_reason,
}

fn events_are_numbered_without_gaps_and_end_with_tracer_stop(lab: &Lab) {
    let tracers = [Signal::SIGINT, Signal::SIGTERM].map(|end| (lab.trace("watch --json"), end));
    let (job, _) = lab.srun("--mem=60M", "workload grow");
    for (tracer, signal) in tracers {
        tracer.stop(signal).ok();
        tracer.event(json!({"event.action": "oom_kill", "slurm.job_id": job.id}));
        let events = tracer.events(json!({}));
        for (event, sequence) in events.iter().zip(1..) {
            event.assert(json!({
                "event.sequence": sequence, "agent.ephemeral_id": events[0].at("agent.ephemeral_id"),
                "host.name": lab.nodes[0], "oomtrace.schema": 1,
            }));
            assert!(event.text("@timestamp").ends_with('Z'), "{event}");
            assert!(!event.text("message").is_empty(), "{event}");
        }
        events.last().unwrap().assert(json!({"event.action": "tracer_stop"}));
    }
}

fn a_closed_pipe_ends_it_cleanly(lab: &Lab) {
    let pipeline = lab.sh(lab.root, "(oomtrace watch --json; echo exit $? >&2) | head -n 1");
    assert_says(&pipeline.stdout, "tracer_start");
    assert_eq!(pipeline.stderr, "exit 0\n");
}

fn its_text_is_plain_and_fits_80_columns(lab: &Lab) {
    let explanation = lab.sbatch("--mem=60M", "workload grow").explanation();
    for line in explanation.lines() {
        assert!(line.chars().count() <= 80 && !line.contains('\x1b'), "{line:?}");
    }
}

#[track_caller]
fn assert_refuses_in_one_line(watch: Output, reason: &str) {
    let watch = watch.exits(2);
    assert_eq!((&*watch.stdout, watch.stderr.lines().count()), ("", 1), "{watch}");
    assert_says(&watch.stderr, reason);
}

fn an_ordinary_user_is_told_to_be_root(lab: &Lab) {
    assert_refuses_in_one_line(lab.sh(lab.alice, "oomtrace watch"), "root");
}

fn root_without_its_capabilities_is_told_which_it_lacks(lab: &Lab) {
    let watch = lab.sh(lab.root, "setpriv --bounding-set=-all oomtrace watch");
    assert_refuses_in_one_line(watch, "CAP_BPF");
}

fn a_kernel_without_btf_is_named_as_the_reason(lab: &Lab) {
    let script = "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && oomtrace watch'";
    assert_refuses_in_one_line(lab.sh(lab.root, script), "BTF");
}

fn a_missing_memory_controller_is_named_as_the_reason(lab: &Lab) {
    let script = "unshare --mount sh -c 'umount -la -t cgroup,cgroup2 && oomtrace watch'";
    assert_refuses_in_one_line(lab.sh(lab.root, script), "memory");
}
