//! Running commands and waiting, always with a time limit.

use std::{
    fmt,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// Enough for an emulated guest on a busy host.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Asks until there is an answer or the time is up.
pub fn poll<T>(limit: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() > limit {
            return answer;
        }
        // Asking is costly under an emulator, so the longer the wait the more seldom.
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, ask: impl FnMut() -> Option<T>) -> T {
    let Some(answer) = poll(PATIENCE, ask) else { panic!("gave up waiting for {what}") };
    answer
}

/// A file's text so far.
pub(crate) fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn says(text: &str, phrase: &str) -> bool {
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    unwrapped(text).contains(&unwrapped(phrase))
}

/// The text has the phrase, wherever its lines were wrapped.
#[track_caller]
pub fn assert_says(text: &str, phrase: &str) {
    assert!(says(text, phrase), "no {phrase:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, phrase: &str) {
    assert!(!says(text, phrase), "{phrase:?} in:\n{text}");
}

/// A running command whose output goes to files. Dropping it kills it.
pub struct Process {
    child: Child,
    label: String,
    pub(crate) stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// The output goes to `STEM.out` and `STEM.err`.
    pub(crate) fn spawn(command: &mut Command, stem: &str) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|end| PathBuf::from(format!("{stem}.{end}")));
        let label = format!("{:?}", command.get_args().last().unwrap_or(command.get_program()));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        Self { child, label, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let Some(status) = poll(PATIENCE, || self.child.try_wait().unwrap()) else {
            panic!("{} did not end:\n{}{}", self.label, self.stdout(), self.stderr());
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Output { label: self.label.clone(), code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    label: String,
    /// As a shell gives it: 128 and the signal's number for a death by signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} exited {}:\n{}{}", self.label, self.code, self.stdout, self.stderr)
    }
}
