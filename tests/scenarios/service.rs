//! The daemon goes on tracing whatever becomes of its outputs, and systemd restarts one that hangs.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use nix::sys::signal::Signal;
use oomtrace_tests::{Lab, Need, Setup, assert_lacks, assert_says, scenarios, wait_for};

scenarios! {
    metrics_are_served_once_their_address_comes_up: own_daemon(),
    a_read_only_store_gets_its_own_remedy_and_loses_no_kill: own_daemon(),
    a_loop_that_hangs_is_restarted_and_one_that_idles_is_not: own_daemon().needs(Need::Systemd),
}

fn own_daemon() -> Setup {
    Setup::new().without_daemon().alone()
}

/// The lab has a network namespace of its own, with only a loopback device.
fn metrics_are_served_once_their_address_comes_up(lab: &Lab) {
    lab.sh(lab.root, "ip -6 address flush dev lo").ok();
    let daemon = lab.trace("daemon --json --state-dir state --metrics [::1]:9845");
    let job = lab.sbatch("--mem=40M", "workload grow");
    lab.sh(lab.alice, &format!("oomtrace explain {}", job.id)).ok();

    lab.sh(lab.root, "ip address add ::1/128 dev lo").ok();
    let (mut server, mut page) =
        (wait_for("metrics", || TcpStream::connect("[::1]:9845").ok()), String::new());
    server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    server.read_to_string(&mut page).unwrap();
    // An alert on an increase needs each series to exist before its first kill.
    for labels in [r#"level="job",cause="unknown""#, r#"level="unknown",cause="unknown""#] {
        assert_says(&page, &format!("oomtrace_kills_total{{{labels}}}"));
    }
    assert_says(&daemon.stop(Signal::SIGTERM).exits(0).stderr, "will keep trying");
}

fn a_read_only_store_gets_its_own_remedy_and_loses_no_kill(lab: &Lab) {
    lab.sh(lab.root, "mkdir disk && mount -t tmpfs tmpfs disk").ok();
    // The first daemon finds no store, and the second one that it cannot write.
    for _ in 0..2 {
        let start = || lab.trace("daemon --json --state-dir disk/state");
        lab.sh(lab.root, "mount -o remount,ro disk").ok();
        let daemon = start();
        let explain = format!("oomtrace explain {}", lab.sbatch("--mem=40M", "workload grow").id);
        lab.sh(lab.alice, &explain).ok();
        lab.sh(lab.root, "mount -o remount,rw disk; sleep 3").ok();
        let warnings = daemon.stop(Signal::SIGTERM).exits(0).stderr;
        assert_says(&warnings, "make it writable");
        assert_lacks(&warnings, "make room");

        let daemon = start();
        lab.sh(lab.alice, &explain).ok();
        daemon.stop(Signal::SIGTERM).ok();
    }
}

fn a_loop_that_hangs_is_restarted_and_one_that_idles_is_not(lab: &Lab) {
    let root = |script: &str| lab.sh(lab.root, script).ok();
    let show = |property| root(&format!("systemctl show --value --property={property} oomtrace"));
    root("dpkg --install /opt/lab/oomtrace_*.deb");
    assert_eq!(show("WatchdogUSec"), "1min 30s\n");
    let folder = "/etc/systemd/system/oomtrace.service.d";
    lab.write(&format!("{folder}/quick.conf"), "[Service]\nWatchdogSec=9\n");
    root("systemctl daemon-reload; systemctl restart oomtrace; sleep 20");
    assert_eq!(show("NRestarts"), "0\n");

    root(&format!("kill -STOP {}", show("MainPID")));
    wait_for("a restart", || {
        (show("NRestarts") == "1\n" && show("ActiveState") == "active\n").then_some(())
    });
    root(&format!("rm -r {folder}; dpkg --purge oomtrace"));
}
