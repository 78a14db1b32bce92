//! The cgroups of one `oomtrace run`.

mod systemd;

use std::{fs::File, path::Path, process};

use anyhow::Result;
use oomtrace_core::event::{MIB, Size};

use self::systemd::SystemdScope;
use crate::host::{
    cgroup::{self, Hierarchy},
    slurm::path::run_pid,
};

/// The most that the tracer and its maps take of the caller's limit.
const TRACER_BYTES: u64 = 64 * MIB;

/// Dropping it kills what is left in it and removes it.
pub struct Sandbox {
    hierarchy: Hierarchy,
    parent: String,
    cgroup: String,
    _scope: Option<SystemdScope>,
}

impl Sandbox {
    pub fn create(hierarchy: Hierarchy, name: &str, limit: Size) -> Result<Self> {
        let home = hierarchy.home_of(process::id())?;
        if let Some(own) = hierarchy.limit(&home).map(Size).filter(|&own| own < limit) {
            log::warn!("the caller's own limit of {own} is below {limit}, and still holds");
        }
        let scope = SystemdScope::beside(&hierarchy, &home, name);
        let parent = scope.as_ref().map_or(Ok(home), |scope| hierarchy.home_of(scope.pid()))?;
        let cgroup = cgroup::child(&parent, name);
        let sandbox = Self { hierarchy, parent, cgroup, _scope: scope };
        sandbox.make(limit)?;
        Ok(sandbox)
    }

    pub fn cgroup(&self) -> &str {
        &self.cgroup
    }

    /// Whether a limit above it could fill before its own does.
    pub fn lacks_room_for(&self, limit: Size) -> bool {
        let room = |cgroup| {
            let (limit, stat) = (self.hierarchy.own_limit(cgroup)?, self.hierarchy.stat(cgroup));
            Some(limit.saturating_sub(stat.ok()?.used() + TRACER_BYTES))
        };
        self.hierarchy.ancestors(&self.parent).filter_map(room).any(|room| room < limit.0)
    }

    /// Makes a task's cgroup, and returns the way in.
    pub fn add_task(&self, task: u32) -> Result<File> {
        let cgroup = cgroup::child(&self.cgroup, &format!("task_{task}"));
        self.hierarchy.create(&cgroup)?;
        self.hierarchy.entrance(&cgroup)
    }

    fn make(&self, limit: Size) -> Result<()> {
        let _lock = self.hierarchy.lock(&self.parent);
        self.sweep();
        self.hierarchy.delegate(&self.parent)?;
        self.hierarchy.create(&self.cgroup)?;
        self.hierarchy.confine(&self.cgroup, limit.0)
    }

    /// Removes the empty cgroups of runs whose `oomtrace` was killed outright.
    fn sweep(&self) {
        for run in self.runs() {
            let is_alive =
                |pid| pid != process::id() && Path::new(&format!("/proc/{pid}")).exists();
            if !run_pid(cgroup::name(&run)).is_some_and(is_alive) {
                self.hierarchy.remove(&run).ok();
            }
        }
    }

    fn runs(&self) -> impl Iterator<Item = String> {
        self.hierarchy
            .children(&self.parent)
            .into_iter()
            .filter(|run| run_pid(cgroup::name(run)).is_some())
    }

    fn remove(&self) -> Result<()> {
        if self.hierarchy.dir(&self.cgroup).exists() {
            self.hierarchy.destroy(&self.cgroup)?;
        }
        let _lock = self.hierarchy.lock(&self.parent);
        if self.runs().next().is_none() { self.hierarchy.take_back(&self.parent) } else { Ok(()) }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            log::warn!("{error:#}; remove it with rmdir once its processes have ended");
        }
    }
}
