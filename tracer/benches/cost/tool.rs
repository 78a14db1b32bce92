//! The tracers that are compared, each as a process, and what the kernel knows of its costs.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fmt, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    str::FromStr,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use aya::{
    maps::MapInfo,
    programs::{ProgramInfo, RawTracePoint, loaded_programs},
};
use jiff::Timestamp;
use nix::{
    sys::signal::{Signal, kill},
    time::clock_getcpuclockid,
    unistd::Pid,
};
use oomtrace_core::event::{Action, Event, KIB};

use crate::site::Site;

/// Enough for an emulated guest.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Floor,
    /// With the hook that it chooses.
    Daemon,
    DaemonOnTracepoint,
    Bpftrace,
}

pub struct Running {
    child: Child,
    /// Each with the time when it was read.
    lines: Receiver<(Timestamp, String)>,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Floor => "the floor",
            Self::Daemon => "oomtrace",
            Self::DaemonOnTracepoint => "oomtrace on the tracepoint",
            Self::Bpftrace => "bpftrace",
        })
    }
}

impl Tool {
    pub fn start(self, site: &Site) -> Result<Running> {
        self.start_with(site, "")
    }

    /// Returns at its first line, which each writes once its probes are attached.
    pub fn start_with(self, site: &Site, options: &str) -> Result<Running> {
        let errors = site.file("errors");
        let mut command = self.command(site)?;
        command.args(options.split_whitespace());
        command.stdout(Stdio::piped()).stderr(fs::File::create(&errors)?);
        let mut child = command.spawn().with_context(|| format!("cannot run {self}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|l| sender.send((Timestamp::now(), l)))
        });
        let running = Running { child, lines };
        if running.lines.recv_timeout(PATIENCE).is_err() {
            bail!("{self} did not start: {}", fs::read_to_string(errors)?.trim());
        }
        Ok(running)
    }

    fn command(self, site: &Site) -> Result<Command> {
        let mut command = match self {
            Self::Floor => Command::new(env::current_exe()?),
            Self::Daemon | Self::DaemonOnTracepoint => site.oomtrace("daemon --json"),
            Self::Bpftrace => Command::new("bpftrace"),
        };
        match self {
            Self::Floor => command.arg("--floor"),
            Self::Daemon => &mut command,
            Self::DaemonOnTracepoint => command.env("OOMTRACE_CHARGE_HOOK", "tracepoint"),
            Self::Bpftrace => command.args(["-q", "-B", "line", "-e", include_str!("peaks.bt")]),
        };
        Ok(command)
    }
}

impl Running {
    /// Waits for the daemon's next such event. Those that came before it are returned too.
    pub fn events_until(&self, action: Action, job: u32) -> Result<(Timestamp, Vec<Event>)> {
        let mut events = Vec::new();
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            let (read_at, line) = line.with_context(|| format!("no {action:?} for job {job}"))?;
            let event: Event = serde_json::from_str(&line)?;
            let is_last = event.action() == action;
            if event.job_id() == Some(job) {
                events.push(event);
                if is_last {
                    return Ok((read_at, events));
                }
            }
        }
    }

    pub fn event(&self, action: Action, job: u32) -> Result<(Timestamp, Event)> {
        let (read_at, mut events) = self.events_until(action, job)?;
        Ok((read_at, events.pop().expect("the last is the one that was waited for")))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(Duration::from(clock_getcpuclockid(self.pid())?.now()?).as_secs_f64())
    }

    /// How often any of its threads has gone to sleep.
    pub fn wake_ups(&self) -> Result<u64> {
        let count =
            |thread: &PathBuf| field::<u64>(thread.join("status"), "voluntary_ctxt_switches");
        Ok(self.entries("task")?.iter().filter_map(count).sum())
    }

    /// As `ps` has it.
    pub fn resident_bytes(&self) -> Result<u64> {
        let kib = field::<u64>(format!("/proc/{}/status", self.pid()), "VmRSS");
        Ok(kib.context("it ended")? * KIB)
    }

    /// The kernel memory of its maps, and the part of that which is ring buffers that it reads.
    pub fn map_bytes(&self) -> Result<(u64, u64)> {
        let map = |fd: &PathBuf| field::<u32>(fd, "map_id").zip(field::<u64>(fd, "memlock"));
        let maps: BTreeSet<_> = self.entries("fdinfo")?.iter().filter_map(map).collect();
        let is_ring =
            |id| MapInfo::from_id(id).is_ok_and(|map| matches!(map.name(), b"KILLS" | b"ROUTINE"));
        let rings = maps.iter().filter(|(id, _)| is_ring(*id));
        Ok((maps.iter().map(|(_, bytes)| bytes).sum(), rings.map(|(_, bytes)| bytes).sum()))
    }

    /// They count their runs only while BPF statistics are on.
    pub fn programs(&self) -> Result<Vec<ProgramInfo>> {
        let fds = self.entries("fdinfo")?;
        let ids: BTreeSet<u32> = fds.into_iter().filter_map(|fd| field(fd, "prog_id")).collect();
        Ok(loaded_programs().flatten().filter(|it| ids.contains(&it.id())).collect())
    }

    /// By program.
    pub fn raw_tracepoints(&self) -> Result<BTreeMap<u32, String>> {
        let link = |fd: &PathBuf| field(fd, "prog_id").zip(field(fd, "tp_name"));
        Ok(self.entries("fdinfo")?.iter().filter_map(link).collect())
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn entries(&self, folder: &str) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.pid()))?;
        Ok(entries.flatten().map(|entry| entry.path()).collect())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        kill(self.pid(), Signal::SIGTERM).ok();
        self.child.wait().ok();
    }
}

/// The first word after the name, in a line of the form `name: 12 kB`.
fn field<T: FromStr>(path: impl AsRef<Path>, name: &str) -> Option<T> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

pub fn be_the_floor() -> Result<()> {
    let mut ebpf =
        aya::Ebpf::load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/floor")))?;
    let program: &mut RawTracePoint = ebpf.program_mut("count").context("no probe")?.try_into()?;
    program.load()?;
    program.attach("mm_page_alloc")?;
    println!("attached");
    loop {
        thread::park();
    }
}
