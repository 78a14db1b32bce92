//! Loads the probes and attaches them.

use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    programs::{FEntry, Program, ProgramError, RawTracePoint, raw_trace_point::RawTracePointLink},
};
use bytemuck::bytes_of;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use tracer_common::{Config, layout::Layout};

use super::skips::Watched;

/// Each program with its tracepoint. What ends something is attached before what begins it.
const HOOKS: [(&str, &str); 8] = [
    ("on_exit", "sched_process_exit"),
    ("on_rmdir", "cgroup_rmdir"),
    ("on_mkdir", "cgroup_mkdir"),
    ("on_exec", "sched_process_exec"),
    ("on_limit_reclaim", "mm_vmscan_memcg_reclaim_begin"),
    ("on_node_reclaim", "mm_vmscan_direct_reclaim_begin"),
    ("on_signal", "signal_generate"),
    ("on_victim", "mark_victim"),
];
/// The others run under a spin lock. A second run of a reclaim's note does no harm.
const PREEMPTIBLE: [&str; 4] = ["on_exit", "on_exec", "on_limit_reclaim", "on_node_reclaim"];
/// Their every run counts.
const COUNTED: [&str; 2] = ["on_exit", "on_exec"];
const PER_PAGE: &str = "mm_page_alloc";
const PER_BATCH: &str = "page_counter_try_charge";

/// The probes, attached for as long as this lives.
pub struct Loaded {
    pub ebpf: Ebpf,
    /// The latest first. In any other order, detaching a twin waits for a grace period.
    links: Vec<RawTracePointLink>,
}

impl Loaded {
    pub fn new(layout: &Layout, config: &Config) -> Result<Self> {
        // Maps count as locked memory before Linux 5.11. Where this fails, the limit may still do.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("LAYOUT", bytes_of(layout), true)
            .override_global("CONFIG", bytes_of(config), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracer-ebpf")))
            .map_err(|error| refusal("the probes' maps", error.into()))?;
        let mut loaded = Self { ebpf, links: Vec::new() };
        loaded.verify(|name| name != "on_charge")?;
        Ok(loaded)
    }

    /// Attaches all but the sampler, and returns the programs whose skipped runs matter.
    pub fn attach_hooks(&mut self, has_twins: bool) -> Result<Vec<Watched>> {
        let mut watched = self.attach_each(|_| true)?;
        if has_twins {
            // A link keeps its program, so loading that again makes a second one.
            let has_twin = |name: &str| PREEMPTIBLE.contains(&name);
            PREEMPTIBLE.iter().try_for_each(|name| anyhow::Ok(self.program(name)?.unload()?))?;
            self.verify(has_twin)?;
            watched.extend(self.attach_each(has_twin)?);
        }
        Ok(watched)
    }

    /// Attaches the sampler to the cheapest hook that the kernel allows, and names that hook.
    pub fn attach_sampler(&mut self, may_use_fentry: bool) -> Result<&'static str> {
        if may_use_fentry {
            match self.attach_fentry() {
                Ok(()) => return Ok(PER_BATCH),
                Err(error) => log::debug!(
                    "sampling on {PER_PAGE}, since fentry is refused: {}",
                    error.root_cause()
                ),
            }
        }
        self.attach("on_page_alloc", PER_PAGE)?;
        Ok(PER_PAGE)
    }

    /// Loads programs side by side, since the verifier takes most of a start.
    fn verify(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let load = |name: &str, program: &mut Program| {
            let loaded = <&mut RawTracePoint>::try_from(program).and_then(RawTracePoint::load);
            loaded.map_err(|error| refusal(&format!("the probe {name}"), error.into()))
        };
        thread::scope(|scope| {
            let programs = self.ebpf.programs_mut().filter(|(name, _)| wanted(name));
            let loads = programs.map(|(name, program)| scope.spawn(move || load(name, program)));
            Vec::from_iter(loads).into_iter().try_for_each(|load| load.join().expect("it returns"))
        })
    }

    fn attach_each(&mut self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Watched>> {
        let mut watched = Vec::new();
        for (name, tracepoint) in HOOKS.into_iter().filter(|(name, _)| wanted(name)) {
            self.attach(name, tracepoint)?;
            if COUNTED.contains(&name) {
                watched.push(Watched::new(self.program(name)?.fd()?)?);
            }
        }
        Ok(watched)
    }

    fn attach(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        let program = self.program(name)?;
        let link = program.attach(tracepoint).and_then(|link| program.take_link(link));
        let refused =
            |error: ProgramError| refusal(&format!("a probe on {tracepoint}"), error.into());
        self.links.insert(0, link.map_err(refused)?);
        Ok(())
    }

    fn attach_fentry(&mut self) -> Result<()> {
        let program: &mut FEntry =
            self.ebpf.program_mut("on_charge").context("no on_charge")?.try_into()?;
        program.load(PER_BATCH, &Btf::from_sys_fs()?)?;
        program.attach()?;
        Ok(())
    }

    fn program(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        Ok(self.ebpf.program_mut(name).context("a probe is missing")?.try_into()?)
    }
}

/// One line with the remedy. The verifier's log can run to megabytes, so it is a diagnostic.
fn refusal(what: &str, error: anyhow::Error) -> anyhow::Error {
    if let Some(ProgramError::LoadError { verifier_log, .. }) = error.downcast_ref() {
        verifier_log.to_string().lines().for_each(|line| log::debug!("{line}"));
    }
    let cause = error.root_cause();
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let remedy = match cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
        // That mode hides the helper that reads the kernel, so the verifier refuses, and not with EPERM.
        _ if lockdown.contains("[confidentiality]") => {
            "its lockdown is in confidentiality mode, so boot it with lockdown=integrity"
        }
        Some(nix::libc::EPERM) => {
            "allow BPF in its lockdown, seccomp or security policy, and raise `ulimit -l`"
        }
        _ => "run with --verbose for the reason, and report it with the kernel's version",
    };
    anyhow!("the kernel refused {what} ({cause}): {remedy}")
}

/// Fails unless this process has the capabilities that tracing takes.
pub fn check_privileges() -> Result<()> {
    const SYS_ADMIN: u64 = 1 << 21;
    const PERFMON_AND_BPF: u64 = 0b11 << 38;
    let status =
        fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    effective
        .filter(|held| held & SYS_ADMIN != 0 || held & PERFMON_AND_BPF == PERFMON_AND_BPF)
        .context("tracing needs root (CAP_BPF and CAP_PERFMON): run it with sudo")?;
    Ok(())
}
