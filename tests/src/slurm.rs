//! A real cluster on one host: `munged`, `slurmctld`, and one or two `slurmd`.

use std::{fs, path::Path};

use crate::{Lab, Need, Process, sandbox::Sandbox, scenario::Site, wait_for};

const SLURM_CONF: &str = "\
ClusterName=lab
SlurmUser=root
StateSaveLocation=/run/lab/state
SlurmdSpoolDir=/run/lab/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
JobCompType=jobcomp/filetxt
JobCompLoc=/run/lab/logs/jobs.log
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
PrologFlags=Contain
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=2,bf_interval=1
ReturnToService=2
MessageTimeout=60
KillWait=2
PartitionName=all Nodes=ALL Default=YES State=UP";

const CGROUP_CONF: &str = "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes";

/// Slurm's names for the lab's nodes.
pub fn node_names(sandbox: &Sandbox, site: &Site) -> Vec<String> {
    let second = site.two_nodes.then(|| sandbox.name() + "b");
    [sandbox.name()].into_iter().chain(second).collect()
}

pub fn configure(sandbox: &Sandbox, site: &Site) {
    let host = sandbox.name();
    let mut conf = format!("SlurmctldHost={host}\nFirstJobId={}\n", sandbox.id * 1000);
    for (name, port) in node_names(sandbox, site).iter().zip(7001..) {
        conf += &format!("NodeName={name} NodeHostname={host} Port={port} ");
        conf += "CPUs=288 Sockets=1 CoresPerSocket=288 ThreadsPerCore=1 ";
        conf = conf + site.node.unwrap_or("RealMemory=8000") + "\n";
    }
    write("slurm.conf", &(conf + SLURM_CONF), &site.slurm_conf);

    let place = if sandbox.node.has(Need::CgroupV2) {
        delegate_controllers();
        "IgnoreSystemd=yes"
    } else if sandbox.node.has(Need::Slurm(21, 8)) {
        "CgroupMountpoint=/run/cgroup\nCgroupPlugin=cgroup/v1"
    } else {
        "CgroupMountpoint=/run/cgroup"
    };
    write("cgroup.conf", &format!("{CGROUP_CONF}\n{place}"), &site.cgroup_conf);
}

fn write(file: &str, defaults: &str, changes: &[&str]) {
    let is_changed = |line: &str| {
        changes.iter().any(|change| change.split('=').next() == line.split('=').next())
    };
    let kept = defaults.lines().filter(|line| !is_changed(line));
    let lines: Vec<_> = kept.chain(changes.iter().copied()).collect();
    fs::write(Path::new("/run/lab").join(file), lines.join("\n") + "\n").unwrap();
}

/// Slurm 22.05 overlooks `memory` when it is the last controller listed, so `pids` comes too.
fn delegate_controllers() {
    for cgroup in ["/sys/fs/cgroup", "/sys/fs/cgroup/system.slice"].map(Path::new) {
        fs::create_dir_all(cgroup).unwrap();
        fs::write(cgroup.join("cgroup.subtree_control"), "+cpuset +cpu +memory +pids").unwrap();
    }
}

/// Returns once every node can take a job.
pub fn start(lab: &Lab) -> Vec<Process> {
    let prepare = "mkdir -p /run/munge state; umask 077; head -c 128 /dev/urandom >munge.key";
    lab.sh(lab.root, &format!("cd /run/lab; {prepare}")).ok();
    let munged = "munged --foreground --force --key-file=/run/lab/munge.key --seed-file=/run/seed";
    let mut daemons = vec![lab.service("munged", munged)];
    wait_for("munged", || Path::new("/run/munge/munge.socket.2").exists().then_some(()));

    daemons.push(lab.service("slurmctld", "slurmctld -D"));
    for name in &lab.nodes {
        fs::create_dir(format!("/run/lab/spool-{name}")).unwrap();
        daemons.push(lab.service(&format!("slurmd-{name}"), &format!("slurmd -D -N {name}")));
    }
    wait_for("Slurm's nodes to be idle", || {
        for daemon in &mut daemons {
            assert!(daemon.is_running(), "{}", daemon.wait());
        }
        let states = lab.sh(lab.root, "sinfo --noheader --Node --format=%t").stdout;
        (states.lines().filter(|state| *state == "idle").count() == lab.nodes.len()).then_some(())
    });
    daemons
}
