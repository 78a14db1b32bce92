//! Asks systemd for a cgroup that it will leave alone.
//!
//! systemd may switch the memory controller off again below any unit that is not delegated, such
//! as a login session. The limit would vanish with it.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

use crate::host::{
    cgroup::{self, Hierarchy, Version},
    slurm::path::Place,
};

/// A delegated scope, kept alive by a `cat` that ends when this process does, however it ends.
/// systemd removes the scope, and all below it, once it is empty.
pub struct SystemdScope {
    keeper: Child,
}

impl SystemdScope {
    /// A scope beside the caller's unit, unless that would leave a limit or a Slurm job behind.
    pub fn beside(hierarchy: &Hierarchy, home: &str, name: &str) -> Option<Self> {
        if hierarchy.version() == Version::V1 || !Path::new("/run/systemd/system").exists() {
            return None;
        }
        let slice = slice_of(home)?;
        let mut left = hierarchy.ancestors(home).take_while(|&cgroup| cgroup != slice);
        if left.any(|cgroup| hierarchy.is_bounded(cgroup)) || Place::parse(home).is_some() {
            return None;
        }
        let scope = Self::start(cgroup::name(slice), name);
        scope.inspect_err(|error| log::debug!("going on without a scope: {error:#}")).ok()
    }

    /// A process that is in the scope.
    pub fn pid(&self) -> u32 {
        self.keeper.id()
    }

    fn start(slice: &str, name: &str) -> Result<Self> {
        let keeper = Command::new("systemd-run")
            .args(["--scope", "--quiet", "--collect", "--no-ask-password"])
            .args(["--slice", slice, "--unit", name, "--property=Delegate=yes", "cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        let mut scope = Self { keeper: keeper.context("cannot run systemd-run")? };
        // `systemd-run` becomes the `cat` once it is in the scope, so an echo shows that it is.
        let Child { stdin, stdout, .. } = &mut scope.keeper;
        let (input, output) = stdin.as_mut().zip(stdout.as_mut()).context("no pipe to cat")?;
        let echo = input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0]));
        echo.context("systemd-run failed")?;
        Ok(scope)
    }
}

impl Drop for SystemdScope {
    fn drop(&mut self) {
        // This closes its input first.
        self.keeper.wait().ok();
    }
}

/// The innermost slice of the system's own manager. A user's manager has slices of its own below.
fn slice_of(cgroup: &str) -> Option<&str> {
    let slices = cgroup.split('/').skip(1).take_while(|name| name.ends_with(".slice"));
    let length: usize = slices.map(|name| name.len() + 1).sum();
    (length > 0).then(|| &cgroup[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_desktop_terminal_is_in_the_slice_of_its_user() {
        let terminal = "/user.slice/user-7.slice/user@7.service/app.slice/terminal.scope";
        assert_eq!(slice_of(terminal), Some("/user.slice/user-7.slice"));
        assert_eq!(slice_of("/init.scope"), None);
    }
}
