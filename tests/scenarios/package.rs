//! The packages and their unit, in a guest booted with systemd.

use std::time::Duration;

use oomtrace_tests::{
    Fields, Lab, Need, Setup, Value, assert_says, json, poll, scenarios, wait_for,
};

use crate::pipeline;

/// A service that fails to start does not fail the installation.
const INSTALL: &str = "dpkg --install /opt/lab/oomtrace_*.deb
    systemctl is-active --quiet oomtrace || { journalctl --unit=oomtrace; exit 1; }";
const PURGE: &str = "dpkg --purge oomtrace";

scenarios! {
    the_deb_is_installed_upgraded_and_removed: setup(),
    the_rpm_is_installed_upgraded_and_removed: setup(),
    the_units_capabilities_are_enough_to_export_and_to_recover_a_kill: setup(),
    a_kill_among_256_tasks_passes_whole_through_journald_and_rsyslog: setup(),
}

fn setup() -> Setup {
    Setup::new().needs(Need::Systemd).without_daemon().alone()
}

fn the_deb_is_installed_upgraded_and_removed(lab: &Lab) {
    let upgrade = "dpkg-deb --raw-extract /opt/lab/oomtrace_*.deb next
        sed -i 's/^Version: .*/&+next/' next/DEBIAN/control
        dpkg-deb -Znone --build next; dpkg --install next.deb";
    install_upgrade_and_remove(lab, INSTALL, upgrade, "dpkg --remove oomtrace");
    lab.sh(lab.root, &format!("set -e; ls /etc/default/oomtrace; {PURGE}")).ok();
    assert_nothing_is_left(lab);
}

/// RPM knows nothing of what Debian has installed, so it must not look for the C library.
fn the_rpm_is_installed_upgraded_and_removed(lab: &Lab) {
    let [install, upgrade] =
        [1, 2].map(|it| format!("rpm -U --nodeps /opt/lab/oomtrace-*-{it}.*.rpm"));
    install_upgrade_and_remove(lab, &install, &upgrade, "rpm -e oomtrace");
    let kept = "/etc/default/oomtrace.rpmsave /var/lib/oomtrace";
    lab.sh(lab.root, &format!("rm -r {kept} && rm -rf /run/oomtrace")).ok();
    assert_nothing_is_left(lab);
}

fn assert_nothing_is_left(lab: &Lab) {
    let find = "find /etc /run /usr/lib/systemd /usr/libexec /usr/share/doc /var/lib \
                -name 'oomtrace*' ! -path '/run/lab/*' ! -path '/run/systemd/*'";
    assert_eq!(lab.sh(lab.root, find).stdout, "");
}

fn install_upgrade_and_remove(lab: &Lab, install: &str, upgrade: &str, remove: &str) {
    let root = |script: &str| lab.sh(lab.root, script);
    root(install).ok();
    assert_eq!(
        root("systemctl is-enabled oomtrace; systemctl is-active oomtrace").ok(),
        "enabled\nactive\n"
    );
    let daemon =
        || root("systemctl show --value --property=MainPID oomtrace").ok().trim().to_owned();
    let first = daemon();
    assert_eq!(root(&format!("cat /proc/{first}/oom_score_adj")).ok(), "-1000\n");
    // CHOWN, DAC_OVERRIDE, SYSLOG, PERFMON and BPF.
    let five: u64 = [0, 1, 34, 38, 39].iter().map(|bit| 1 << bit).sum();
    assert_says(&lab.read(&format!("/proc/{first}/status")), &format!("CapEff: {five:016x}"));
    assert_says(&root("zcat /usr/share/man/man1/oomtrace-explain.1.gz").ok(), r"kernel\-log");

    let job = lab.sbatch("--mem=60M --job-name=packaged", "workload grow");
    let explain = || lab.sh(lab.alice, &format!("/usr/bin/oomtrace explain {}", job.id));
    assert_says(&explain().ok(), "out of memory");

    root("echo OOMTRACE_ADVICE=Ask-the-helpdesk. >>/etc/default/oomtrace").ok();
    root(&format!("set -e; {upgrade}; systemctl is-enabled oomtrace")).ok();
    assert!(![&*first, "0"].contains(&&*daemon()), "the upgrade did not restart the daemon");
    let answer = explain().ok();
    assert_says(&answer, "Command: workload grow");
    assert_says(&answer, "Ask-the-helpdesk.");

    root(remove).ok();
    assert_eq!(daemon(), "0");
    root("! test -e /usr/bin/oomtrace && ls /var/lib/oomtrace/*").ok();
}

fn the_units_capabilities_are_enough_to_export_and_to_recover_a_kill(lab: &Lab) {
    let root = |script: &str| lab.sh(lab.root, script).ok();
    let export = lab.folder.join("export").display().to_string();
    root(&format!(
        "set -e; {INSTALL}; mkdir -m 755 {export}
         echo OOMTRACE_EXPORT={export} >>/etc/default/oomtrace; systemctl restart oomtrace"
    ));
    let seen = lab.sbatch("--mem=60M --job-name=exported", "workload grow");
    let read = format!("grep -h '\"oom_kill\"' {export}/{}/{}/*", lab.alice.uid, seen.id);
    let kill: Value =
        wait_for("the export", || lab.sh(lab.alice, &read).stdout.lines().next()?.parse().ok());
    kill.assert(
        json!({"slurm.job_name": "exported", "process.executable": "/run/lab/bin/workload"}),
    );

    root("systemctl stop oomtrace");
    let missed = lab.sbatch("--mem=60M", "workload grow");
    root("systemctl start oomtrace");
    let explain = format!("/usr/bin/oomtrace explain --json {}", missed.id);
    let kill: Value = wait_for("the recovery", || {
        lab.sh(lab.alice, &explain).stdout.lines().next()?.parse().ok()
    });
    kill.assert(json!({"oomtrace.source": "kernel_log", "oom.level": "job"}));
    root(PURGE);
}

fn a_kill_among_256_tasks_passes_whole_through_journald_and_rsyslog(lab: &Lab) {
    let _collector = pipeline::collector(lab);
    lab.write("node.conf", &pipeline::node_conf());
    let start = "cp node.conf /etc/rsyslog.d/30-oomtrace.conf; systemctl restart rsyslog";
    lab.sh(lab.root, &format!("set -e; {start}; systemctl restart systemd-journald; {INSTALL}"))
        .ok();

    lab.write(
        "task",
        "#!/bin/sh
         echo >>started; [ $SLURM_PROCID = 200 ] || exec sleep 600
         workload await all grow; : >killed",
    );
    let job = lab.submit(lab.alice, "--mem=400M --ntasks=256", "srun task");
    let all_started = || (lab.read("started").len() == 256).then_some(());
    poll(Duration::from_secs(600), all_started).expect("256 tasks did not start");
    lab.write("all", "");
    lab.await_file("killed");

    let is_kill = |event: &Value| event.has(&json!({"event.action": "oom_kill"}));
    let kill = wait_for("the kill", || pipeline::collected(lab, job).into_iter().find(is_kill));
    kill.assert(json!({"slurm.task": 200, "oom.tasks.0.task": 200}));
    let tasks = kill.rows("oom.tasks").len() as u64 + kill.number("oom.tasks_omitted.count");
    assert!(tasks >= 256, "only {tasks} tasks in {kill}");
    let journal = lab.sh(lab.root, "journalctl --unit=oomtrace --output=cat").ok();
    assert!(journal.lines().any(|line| line.parse::<Value>().is_ok_and(|event| event == kill)));

    lab.sh(lab.root, &format!("scancel {}; {PURGE}; systemctl stop syslog.socket rsyslog", job.id))
        .ok();
    job.state();
}
