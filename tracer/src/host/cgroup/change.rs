//! Makes, limits and removes cgroups.

use std::{
    fs::{self, File},
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Hierarchy, Version};

/// A killed process holds its cgroup until it has given back all its memory.
const PATIENCE: Duration = Duration::from_secs(30);

impl Hierarchy {
    pub fn create(&self, cgroup: &str) -> Result<()> {
        let dir = self.dir(cgroup);
        fs::create_dir(&dir).with_context(|| {
            format!(
                "cannot make the cgroup {}, which takes root and a writable mount",
                dir.display()
            )
        })
    }

    /// Sets a limit with no swap beyond it, which kills and covers the cgroups to be made below.
    pub fn confine(&self, cgroup: &str, bytes: u64) -> Result<()> {
        let bytes = &*bytes.to_string();
        let settings = match self.version {
            Version::V1 => vec![
                ("memory.use_hierarchy", "1"),
                // A parent's "never kill" is inherited.
                ("memory.oom_control", "0"),
                ("memory.swappiness", "0"),
                ("memory.limit_in_bytes", bytes),
            ],
            Version::V2 => vec![("memory.max", bytes), ("cgroup.subtree_control", "+memory")],
        };
        settings.into_iter().try_for_each(|(file, value)| self.write(cgroup, file, value))?;
        // A kernel that does not account for swap has no such file.
        let (file, value) =
            self.pick(("memory.memsw.limit_in_bytes", bytes), ("memory.swap.max", "0"));
        if self.dir(cgroup).join(file).exists() { self.write(cgroup, file, value) } else { Ok(()) }
    }

    /// A process that writes `0` to this file moves into the cgroup.
    pub fn entrance(&self, cgroup: &str) -> Result<File> {
        self.open(cgroup, "cgroup.procs")
    }

    /// Removes a cgroup and those below it, which must hold no process.
    pub fn remove(&self, cgroup: &str) -> Result<()> {
        Vec::from_iter(self.subtree(cgroup)).iter().rev().try_for_each(|cgroup| {
            let dir = self.dir(cgroup);
            fs::remove_dir(&dir).with_context(|| format!("cannot remove {}", dir.display()))
        })
    }

    /// Kills every process in a cgroup and below it, and removes them all.
    pub fn destroy(&self, cgroup: &str) -> Result<()> {
        // From Linux 5.14 on v2, this also catches a process that is forking.
        self.write(cgroup, "cgroup.kill", "1").ok();
        retry(PATIENCE, || {
            for pid in self.all_pids(cgroup) {
                kill(Pid::from_raw(pid as i32), Signal::SIGKILL).ok();
            }
            self.remove(cgroup)
        })
    }

    pub(super) fn write(&self, cgroup: &str, file: &str, value: &str) -> Result<()> {
        let written = self.open(cgroup, file)?.write_all(value.as_bytes());
        written.with_context(|| format!("cannot write {value} to {file} of the cgroup {cgroup}"))
    }

    fn open(&self, cgroup: &str, file: &str) -> Result<File> {
        let path = self.dir(cgroup).join(file);
        let opened = File::options().write(true).open(&path);
        opened.with_context(|| format!("cannot open {}", path.display()))
    }
}

/// Repeats what fails only while processes are coming or going.
pub(super) fn retry(patience: Duration, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
}
