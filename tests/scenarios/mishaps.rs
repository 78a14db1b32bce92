//! A daemon that is killed, blocked, out of disk, or given a damaged store.

use std::{
    fs,
    os::unix::net::UnixDatagram,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use oomtrace_tests::{
    Fields, Job, Lab, Need, PATIENCE, Process, Setup, Tracer, Value, assert_says, json, scenarios,
    wait_for,
};

scenarios! {
    a_kill_while_the_daemon_was_dead_is_recovered_and_marked: own_daemon(),
    the_store_opens_whole_after_sigkill_in_the_midst_of_writing: own_daemon(),
    a_damaged_store_is_set_aside_untouched: own_daemon(),
    a_full_disk_loses_no_kill_and_tears_no_line: own_daemon(),
    output_blocked_for_a_minute_loses_no_kill_and_states_the_loss: own_daemon().needs(Need::Native),
}

const DAEMON: &str = "daemon --json --state-dir state";

fn own_daemon() -> Setup {
    Setup::new().without_daemon().alone()
}

/// Starts a daemon whose output goes elsewhere, and waits for it as systemd would.
fn start_redirected(lab: &Lab, rest: &str) -> Process {
    let path = format!("/run/notify-{}", fastrand::u64(..));
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let daemon =
        lab.spawn(lab.root, &format!("NOTIFY_SOCKET={path} exec oomtrace {DAEMON} {rest}"));
    let mut word = [0; 7];
    systemd.recv(&mut word).unwrap_or_else(|_| panic!("it is not ready: {}", daemon.stderr()));
    assert_eq!(&word, b"READY=1");
    daemon
}

fn explained_kills(lab: &Lab, job: Job) -> Vec<Value> {
    let lines = lab.sh(lab.alice, &format!("oomtrace explain --json {}", job.id)).ok();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn a_kill_while_the_daemon_was_dead_is_recovered_and_marked(lab: &Lab) {
    let first = lab.trace(DAEMON);
    let script =
        "workload grow; workload await dead mark victim grow; workload mark killed await back";
    let job = lab.submit(lab.alice, "--mem=40M", script);
    first.event(json!({"event.action": "oom_kill", "slurm.job_id": job.id}));
    sleep(Duration::from_secs(1));
    first.stop(Signal::SIGKILL);
    lab.write("dead", "");
    lab.await_file("killed");

    let second = lab.trace(DAEMON);
    assert_says(second.event(json!({"event.action": "events_lost"})).text("message"), "abruptly");
    lab.write("back", "");
    let end = second.event(json!({"event.action": "job_end", "slurm.job_id": job.id}));
    end.assert(json!({"oomtrace.complete": false}));
    let [seen, recovered] = &explained_kills(lab, job)[..] else { panic!("not two kills") };
    seen.assert(json!({"oomtrace.source": null}));
    let victim: u32 = lab.read("victim").parse().unwrap();
    recovered.assert(json!({"oomtrace.source": "kernel_log", "process.pid": victim}));

    second.stop(Signal::SIGTERM).ok();
    let third = lab.trace(DAEMON);
    assert_eq!(explained_kills(lab, job.wait()).len(), 2);
    assert!(third.events(json!({"event.action": "events_lost"})).is_empty());
}

fn the_store_opens_whole_after_sigkill_in_the_midst_of_writing(lab: &Lab) {
    let start = || lab.trace(&format!("{DAEMON} --exits all"));
    let mut daemon = start();
    let killed = lab.sbatch("--mem=40M", "workload grow");
    let busy = lab.submit(lab.alice, "", "until [ -e enough ]; do /bin/true; done");
    for round in 0..5 {
        daemon.event(json!({"event.action": "process_exit", "slurm.job_id": busy.id}));
        sleep(Duration::from_millis(200 + 37 * round));
        assert!(!daemon.stop(Signal::SIGKILL).stderr.contains("damaged"));
        daemon = start();
    }
    lab.write("enough", "");
    busy.wait();
    assert_eq!(explained_kills(lab, killed).len(), 1);
    assert!(!daemon.stop(Signal::SIGTERM).exits(0).stderr.contains("damaged"));
}

fn a_damaged_store_is_set_aside_untouched(lab: &Lab) {
    let store = lab.folder.join("state/history.db");
    // The header is read at the start, and the other pages only by the check that follows.
    for spoiled in [0..100, 8192..16384] {
        lab.trace(DAEMON).stop(Signal::SIGTERM).ok();
        let mut damaged = fs::read(&store).unwrap();
        damaged[spoiled].fill(0xaa);
        fs::write(&store, &damaged).unwrap();

        let daemon = lab.trace(DAEMON);
        assert_eq!(explained_kills(lab, lab.sbatch("--mem=40M", "workload grow")).len(), 1);
        let warning = daemon.stop(Signal::SIGTERM).exits(0).stderr;
        assert_says(&warning, "is damaged");
        let aside = warning.split_once("aside as ").unwrap().1.split(' ').next().unwrap();
        assert!(fs::read(lab.folder.join(aside)).unwrap() == damaged, "{aside} was written to");
    }
}

fn a_full_disk_loses_no_kill_and_tears_no_line(lab: &Lab) {
    lab.sh(lab.root, "mkdir state && mount -t tmpfs -o size=8m tmpfs state").ok();
    let mut daemon = start_redirected(lab, ">state/stream");
    lab.sh(lab.root, "cat /dev/zero >state/filler").exits(1);
    let job = lab.sbatch("--mem=40M", "workload grow; workload grow; workload grow");
    assert_eq!(explained_kills(lab, job).len(), 3);
    assert_says(&daemon.stderr(), "cannot write state/history.db");
    assert_says(&daemon.stderr(), "cannot write to standard output");

    lab.sh(lab.root, "rm state/filler").ok();
    wait_for("the store", || daemon.stderr().contains("can be written again").then_some(()));
    daemon.signal(Signal::SIGTERM);
    daemon.wait().ok();
    let stream = lab.read("state/stream");
    let events = stream.lines().map(|line| line.parse::<Value>().unwrap());
    let of_job = json!({"event.action": "oom_kill", "slurm.job_id": job.id});
    assert_eq!(events.filter(|event| event.has(&of_job)).count(), 3);
    let _restarted = lab.trace(DAEMON);
    assert_eq!(explained_kills(lab, job).len(), 3);
}

fn output_blocked_for_a_minute_loses_no_kill_and_states_the_loss(lab: &Lab) {
    lab.sh(lab.root, "mkfifo pipe").ok();
    let reader = lab.spawn(lab.root, "exec <pipe; workload await clear; exec cat");
    let daemon = start_redirected(lab, "--exits all >pipe");
    let blocked = Instant::now();
    let job = lab.sbatch("--mem=40M", "for i in $(seq 15000); do /bin/true; done; workload grow");
    assert_eq!(explained_kills(lab, job).len(), 1);
    sleep(Duration::from_secs(60).saturating_sub(blocked.elapsed()));
    let memory =
        lab.sh(lab.root, &format!("awk '/^RssAnon/ {{print $2}}' /proc/{}/status", daemon.pid()));
    let kib: u64 = memory.ok().trim().parse().unwrap();
    assert!(kib < 64 << 10, "the daemon holds {kib} KiB");

    lab.write("clear", "");
    let stream = Tracer::follow(reader);
    stream.event(json!({"event.action": "oom_kill", "slurm.job_id": job.id}));
    let loss = stream.event(json!({"event.action": "events_lost", "lost.kills": 0}));
    let last = loss.number("event.sequence");
    let delivered =
        stream.events(json!({})).iter().filter(|e| e.number("event.sequence") <= last).count();
    assert!(loss.number("lost.records") > 0, "{loss}");
    assert_eq!(delivered as u64 + loss.number("lost.records"), last);
}
