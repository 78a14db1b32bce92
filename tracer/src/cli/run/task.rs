//! Starts one copy of the command.

use std::{
    env,
    ffi::{CString, OsString},
    fmt,
    fs::File,
    io::{self, Write},
    process::Stdio,
};

use anyhow::{Context, Result};
use nix::{
    fcntl::{OFlag, open},
    sys::{
        prctl,
        signal::{SigSet, Signal},
        stat::Mode,
    },
    unistd::{self, Gid, Uid, User},
};
use oomtrace_core::event::Size;
use tokio::process::{Child, Command};

pub struct Plan {
    pub limit: Size,
    pub tasks: u32,
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Whom to run it as, if not as the caller.
    pub account: Option<Account>,
}

#[derive(Clone)]
pub struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    /// A user id need not have an entry in the user database.
    entry: Option<User>,
}

impl Account {
    /// The user who called `sudo`, if that is how this process became root.
    pub fn behind_sudo() -> Result<Option<Self>> {
        let id = |name| env::var(name).ok()?.parse::<u32>().ok();
        let Some(uid) = id("SUDO_UID").filter(|_| Uid::current().is_root()).map(Uid::from) else {
            return Ok(None);
        };
        let unknown = || format!("cannot look up the groups of user {uid}: set SUDO_GID");
        let entry = User::from_uid(uid).with_context(unknown)?;
        let usual_gid = entry.as_ref().map(|user| user.gid);
        let gid = id("SUDO_GID").map(Gid::from).or(usual_gid).with_context(unknown)?;
        let groups = match &entry {
            Some(user) => unistd::getgrouplist(&CString::new(&*user.name)?, gid)?,
            None => vec![gid],
        };
        Ok(Some(Self { uid, gid, groups, entry }))
    }

    fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setgid(self.gid)?;
        unistd::setuid(self.uid)
    }
}

/// The command itself could not be started.
#[derive(Debug)]
pub struct CannotStart {
    program: String,
    error: io::Error,
}

impl CannotStart {
    /// What a shell would exit with.
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot run {}: {}; check its path and mode", self.program, self.error)
    }
}

impl std::error::Error for CannotStart {}

pub fn start(plan: &Plan, task: u32, mut cgroup: File, mask: SigSet) -> Result<Child> {
    let mut command = Command::new(&plan.program);
    command.args(&plan.args).env("OOMTRACE_TASK", task.to_string());
    if task > 0 {
        command.stdin(Stdio::null());
    }
    let account = plan.account.clone();
    if let Some(user) = account.as_ref().and_then(|account| account.entry.as_ref()) {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let prepare = move || {
        become_killable().ok();
        cgroup.write_all(b"0")?;
        account.as_ref().map_or(Ok(()), Account::assume)?;
        // A change of user clears this, so it comes after.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    let program = plan.program.to_string_lossy().into_owned();
    Ok(command.spawn().map_err(|error| CannotStart { program, error })?)
}

/// A task that inherited -1000 would hang at its limit. The kernel refuses this only where the
/// score is above 0 already.
fn become_killable() -> nix::Result<usize> {
    unistd::write(open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty())?, b"0")
}
