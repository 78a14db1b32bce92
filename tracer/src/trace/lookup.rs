//! All that the ledger can ask. Nothing here reads a job's memory through `/proc`, which can hang.

use nix::{time::ClockId, unistd::Pid};
use oomtrace_core::event::Site;
use tracer_common::{CommandKey, CommandTotals};

use crate::{
    host::{
        cgroup::{Hierarchy, Stat},
        clock,
        slurm::{site::Sites, titles},
    },
    trace::{ledger::Lookup, probe::Probes},
};

pub struct Kernel {
    pub probes: Probes,
    pub hierarchy: Hierarchy,
    pub sites: Sites,
}

impl Lookup for Kernel {
    fn command(&self, key: CommandKey) -> Option<CommandTotals> {
        self.probes.command(key)
    }

    fn take_command(&mut self, key: CommandKey) -> Option<CommandTotals> {
        self.probes.take_command(key)
    }

    fn request(&mut self, arguments: &[u64]) {
        if let Err(error) = self.probes.request(arguments) {
            log::warn!("{error:#}");
        }
    }

    fn stat(&self, cgroup: &str) -> Option<Stat> {
        self.hierarchy.stat(cgroup).ok()
    }

    fn is_empty(&self, cgroup: &str) -> bool {
        self.hierarchy.all_pids(cgroup).next().is_none() && self.hierarchy.dir(cgroup).exists()
    }

    fn high_events(&self, cgroup: &str) -> Option<u64> {
        self.hierarchy.high_events(cgroup).ok()
    }

    fn job_id(&self, cgroup: &str) -> Option<u32> {
        titles::job_id(&self.hierarchy, cgroup)
    }

    fn site(&mut self, node: &str, partition: Option<&str>) -> Option<Site> {
        self.sites.of(node, partition)
    }

    fn cpu_ns(&self, pid: u32) -> Option<u64> {
        clock::nanoseconds(ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?)
    }
}
