//! A place to measure in: private mounts, a folder on disk, and jobs with no Slurm.

use std::{
    cell::Cell,
    env,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Lines, Write},
    path::{Path, PathBuf},
    process::{self, Child, ChildStdout, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::signal::{SigHandler, Signal, signal},
};
use oomtrace::host::{
    cgroup::{self, Hierarchy, Version},
    sandbox::Sandbox,
};
use oomtrace_core::event::{GIB, Size};
use tempfile::TempDir;

use crate::work::Work;

/// Far from the ids of real jobs, which the tracer sees too.
const FIRST_JOB: u32 = 900_000_000;
const ROOMY: u64 = 64 * GIB;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Site {
    binary: PathBuf,
    time: f64,
    size: f64,
    hierarchy: Hierarchy,
    sandbox: Sandbox,
    next_job: Cell<u32>,
    folder: TempDir,
}

/// `job_N/step_0/task_*`, made by root, which is all that the tracer asks of a job.
pub struct Job<'a> {
    site: &'a Site,
    pub id: u32,
    cgroup: String,
    tasks: u64,
    sleepers: Vec<Child>,
}

pub struct Worker {
    child: Child,
    times: Lines<BufReader<ChildStdout>>,
}

impl Site {
    pub fn enter(binary: &Path, time: f64, size: f64) -> Result<Self> {
        ensure!(time > 0.0 && size > 0.0, "--time and --size must be above 0");
        catch_interrupts()?;
        let binary = fs::canonicalize(binary).context("cannot find the binary to measure")?;
        unshare(CloneFlags::CLONE_NEWNS).context("the benchmark needs root")?;
        let hierarchy = Hierarchy::find()?;
        let name = format!("oomtrace-bench-{}", process::id());
        let sandbox = Sandbox::create(hierarchy.clone(), &name, Size(ROOMY))?;
        // `/tmp` is often tmpfs, where a file is not cache.
        let folder = tempfile::tempdir_in("/var/tmp")?;
        hide_the_hosts_daemon(folder.path())?;
        env::set_current_dir(&folder)?;
        Ok(Self { binary, time, size, hierarchy, sandbox, next_job: FIRST_JOB.into(), folder })
    }

    pub fn oomtrace(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn duration(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.time)
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.size).ceil() as u64
    }

    /// Measures for about this long, and at least three times.
    pub fn repeat<T>(&self, seconds: f64, mut once: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        let (deadline, mut results) = (Instant::now() + self.duration(seconds), Vec::new());
        while results.len() < 3 || Instant::now() < deadline {
            check_interrupt()?;
            results.push(once()?);
        }
        Ok(results)
    }

    pub fn job(&self, tasks: u64) -> Result<Job<'_>> {
        self.job_within(ROOMY, tasks)
    }

    pub fn job_within(&self, limit: u64, tasks: u64) -> Result<Job<'_>> {
        let id = self.next_job.replace(self.next_job.get() + 1);
        let cgroup = cgroup::child(self.sandbox.cgroup(), &format!("job_{id}"));
        let job = Job { site: self, id, cgroup, tasks, sleepers: Vec::new() };
        for cgroup in [&job.cgroup, &job.step()] {
            self.hierarchy.create(cgroup)?;
            self.hierarchy.confine(cgroup, limit)?;
        }
        (0..tasks).try_for_each(|task| self.hierarchy.create(&job.task(task)))?;
        Ok(job)
    }
}

impl Job<'_> {
    /// Puts one sleeping process in each task.
    pub fn idle(mut self) -> Result<Self> {
        for task in 0..self.tasks {
            check_interrupt()?;
            let sleeper = self.command(task, "sleep").arg("1h").spawn()?;
            self.sleepers.push(sleeper);
        }
        while self.site.hierarchy.all_pids(&self.cgroup).count() < self.sleepers.len() {
            let ended = self.sleepers.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None)));
            ensure!(!ended, "a process could not enter its task's cgroup");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(self)
    }

    /// Starts a process in task 0 that does this work on demand.
    pub fn worker(&self, work: Work) -> Result<Worker> {
        let name = work.to_possible_value().expect("no work is skipped");
        let mut command = self.command(0, env::current_exe()?);
        command.args(["--work", name.get_name()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let times = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Worker { child, times })
    }

    /// Does something from the cgroup where Slurm runs a TaskEpilog.
    pub fn as_slurmstepd<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let hierarchy = &self.site.hierarchy;
        let (home, mut place) = (hierarchy.cgroup_of(process::id())?, self.step());
        if hierarchy.version() == Version::V2 {
            hierarchy.create(&cgroup::child(&place, "user"))?;
            place = cgroup::child(&place, "slurm");
            hierarchy.create(&place)?;
        }
        hierarchy.entrance(&place)?.write_all(b"0")?;
        let outcome = action();
        hierarchy.entrance(&home)?.write_all(b"0")?;
        outcome
    }

    /// A kill there still reads every task of the job.
    pub fn limit_first_task(&self, bytes: u64) -> Result<()> {
        let file = match self.site.hierarchy.version() {
            Version::V1 => "memory.limit_in_bytes",
            Version::V2 => "memory.max",
        };
        Ok(fs::write(self.site.hierarchy.dir(&self.task(0)).join(file), bytes.to_string())?)
    }

    pub fn first_pid(&self) -> u32 {
        self.sleepers[0].id()
    }

    fn step(&self) -> String {
        cgroup::child(&self.cgroup, "step_0")
    }

    fn task(&self, task: u64) -> String {
        cgroup::child(&self.step(), &format!("task_{task}"))
    }

    /// As under Slurm, the program is executed once its process is in the task's cgroup.
    fn command(&self, task: u64, program: impl AsRef<OsStr>) -> Command {
        let entrance = self.site.hierarchy.dir(&self.task(task)).join("cgroup.procs");
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo 0 >"$0" && exec "$@""#]).arg(entrance).arg(program);
        command
    }
}

impl Worker {
    /// The seconds that the work took.
    pub fn perform(&mut self) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"))?;
        Ok(self.times.next().context("the worker has ended")??.parse()?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.wait().ok();
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        for sleeper in &mut self.sleepers {
            sleeper.kill().and_then(|()| sleeper.wait()).ok();
        }
        // What stays is removed with the sandbox, which also says so if it cannot.
        self.site.hierarchy.destroy(&self.cgroup).ok();
    }
}

/// The benchmark's daemon gets a socket, a store and options of its own, and bpftrace its tracefs.
fn hide_the_hosts_daemon(folder: &Path) -> Result<()> {
    let attach = |from: &Path, on: &str, kind: Option<&str>, flags| {
        mount(Some(from), on, kind, flags, None::<&str>)
            .with_context(|| format!("cannot mount {on}"))
    };
    attach(Path::new("none"), "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    for (name, on) in [("run", "/run"), ("lib", "/var/lib"), ("default", "/etc/default")] {
        if Path::new(on).exists() {
            fs::create_dir(folder.join(name))?;
            attach(&folder.join(name), on, None, MsFlags::MS_BIND)?;
        }
    }
    if !Path::new("/sys/kernel/tracing/events").exists() {
        attach(Path::new("tracefs"), "/sys/kernel/tracing", Some("tracefs"), MsFlags::empty())?;
    }
    Ok(())
}

/// An interrupt becomes an error, so that the cgroups and the folder are still removed.
fn catch_interrupts() -> Result<()> {
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for kind in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { signal(kind, SigHandler::Handler(note)) }?;
    }
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}
