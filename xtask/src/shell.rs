//! Running other programs, and the folders that they work in.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// A command from words that hold no spaces.
pub fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

pub fn cargo(words: &str) -> Command {
    let mut cargo = command(&format!("cargo {words}"));
    cargo.current_dir(workspace());
    // These describe xtask. Passed on, they would make build scripts look stale to a plain cargo.
    let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited.filter(|it| it.starts_with("CARGO_PKG") || it.starts_with("CARGO_MANIF"))
    {
        cargo.env_remove(name);
    }
    cargo
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if nix::unistd::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub trait Run {
    /// Fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;
    /// The standard output of a command that must succeed.
    fn text(&mut self) -> Result<String>;
    /// Hands over standard output as it comes, and says whether the command succeeded.
    fn each_line(&mut self, take: impl FnMut(&str)) -> Result<bool>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {}", shown(self)))?;
        ensure!(status.success(), "{} ended with {status}", shown(self));
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot run {}", shown(self)))?;
        ensure!(
            output.status.success(),
            "{}: {}",
            shown(self),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn each_line(&mut self, mut take: impl FnMut(&str)) -> Result<bool> {
        self.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("cannot run {}", shown(self)))?;
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            take(String::from_utf8_lossy(&line?).trim_end());
        }
        Ok(child.wait()?.success())
    }
}

fn shown(command: &Command) -> String {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    format!("`{}`", words.join(" ".as_ref()).display())
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// For tools and guests, which every checkout shares.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    let cache = base.join("oomtrace");
    fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    Ok(cache)
}
