//! Lets a cgroup have children with limits, which count toward its own.
//!
//! On v2 only a cgroup with no process in it can. Its processes wait in a child meanwhile, where
//! every limit on them still holds.

use std::{fs::File, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{Hierarchy, Version, change::retry, child, name};

const WAITING_ROOM: &str = "oomtrace-caller";
const CONTROLLERS: &str = "cgroup.subtree_control";
const PATIENCE: Duration = Duration::from_secs(2);

impl Hierarchy {
    /// The cgroup that a process's memory is charged to, or was before it had to wait.
    pub fn home_of(&self, pid: u32) -> Result<String> {
        let own = self.cgroup_of(pid)?;
        let home = self.ancestors(&own).find(|cgroup| {
            let is_charged = self.lists_memory(cgroup, "cgroup.controllers");
            self.version == Version::V1 || (is_charged && name(cgroup) != WAITING_ROOM)
        });
        home.map(str::to_owned).with_context(|| format!("the cgroup {own} is not mounted here"))
    }

    /// Keeps other processes from `delegate` and `take_back` until it is dropped. Any user can
    /// hold such a lock, so it is not waited for without end.
    pub fn lock(&self, cgroup: &str) -> Option<File> {
        let dir = File::open(self.dir(cgroup)).ok()?;
        retry(PATIENCE, || Ok(dir.try_lock()?)).ok().map(|()| dir)
    }

    pub fn delegate(&self, cgroup: &str) -> Result<()> {
        if self.version == Version::V1 {
            // Before Linux 5.11 a limit can be set to leave out the cgroups below.
            let is_flat = self.number(cgroup, "memory.use_hierarchy") == Some(0);
            ensure!(
                !(is_flat && self.is_bounded(cgroup)),
                "a cgroup below {cgroup} would escape its limit: set its memory.use_hierarchy to 1"
            );
            return Ok(());
        }
        let enable = || self.write(cgroup, CONTROLLERS, "+memory");
        if enable().is_ok() {
            return Ok(());
        }
        let room = child(cgroup, WAITING_ROOM);
        if !self.dir(&room).exists() {
            self.create(&room)?;
        }
        retry(PATIENCE, || {
            self.move_all(cgroup, &room);
            enable()
        })
    }

    /// Undoes `delegate`, once no child needs its limit.
    pub fn take_back(&self, cgroup: &str) -> Result<()> {
        let room = child(cgroup, WAITING_ROOM);
        if !self.dir(&room).exists() {
            return Ok(());
        }
        self.write(cgroup, CONTROLLERS, "-memory")?;
        retry(PATIENCE, || {
            self.move_all(&room, cgroup);
            self.remove(&room)
        })
    }

    /// One that has just ended cannot be moved. One that stays fails the caller's next step.
    fn move_all(&self, from: &str, to: &str) {
        for pid in self.pids(from) {
            self.write(to, "cgroup.procs", &pid.to_string()).ok();
        }
    }
}
