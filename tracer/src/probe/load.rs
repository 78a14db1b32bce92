//! Loads the probes and attaches them.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileExt,
    },
};

use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    programs::{FEntry, ProgramError, RawTracePoint},
};
use bytemuck::bytes_of;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use tracer_common::{Config, layout::Layout};

/// Each program with its tracepoint. What ends something is attached before what begins it.
const HOOKS: [(&str, Option<&str>); 9] = [
    ("on_request", None),
    ("on_exit", Some("sched_process_exit")),
    ("on_rmdir", Some("cgroup_rmdir")),
    ("on_mkdir", Some("cgroup_mkdir")),
    ("on_exec", Some("sched_process_exec")),
    ("on_limit_reclaim", Some("mm_vmscan_memcg_reclaim_begin")),
    ("on_node_reclaim", Some("mm_vmscan_direct_reclaim_begin")),
    ("on_signal", Some("signal_generate")),
    ("on_victim", Some("mark_victim")),
];
const PER_PAGE: &str = "mm_page_alloc";
const PER_BATCH: &str = "page_counter_try_charge";

pub fn load(layout: &Layout, config: &Config) -> Result<Ebpf> {
    // Maps count as locked memory before Linux 5.11. Where this fails, the limit may still do.
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
    let mut ebpf = EbpfLoader::new()
        .btf(None)
        .override_global("LAYOUT", bytes_of(layout), true)
        .override_global("CONFIG", bytes_of(config), true)
        .override_global(aya_log::LEVEL, &log_level, false)
        .load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracer-ebpf")))
        .map_err(|error| refusal("the probes' maps", error.into()))?;
    for (program, tracepoint) in HOOKS {
        attach(&mut ebpf, program, tracepoint)?;
    }
    Ok(ebpf)
}

/// Attaches the sampler to the cheapest hook that the kernel allows, and names that hook.
pub fn attach_sampler(ebpf: &mut Ebpf, may_use_fentry: bool) -> Result<&'static str> {
    if may_use_fentry {
        match attach_fentry(ebpf) {
            Ok(()) => return Ok(PER_BATCH),
            Err(error) => log::debug!(
                "sampling on {PER_PAGE}, since fentry is refused: {}",
                error.root_cause()
            ),
        }
    }
    attach(ebpf, "on_page_alloc", Some(PER_PAGE))?;
    Ok(PER_PAGE)
}

fn attach_fentry(ebpf: &mut Ebpf) -> Result<()> {
    let program: &mut FEntry = ebpf.program_mut("on_charge").context("no on_charge")?.try_into()?;
    program.load(PER_BATCH, &Btf::from_sys_fs()?)?;
    program.attach()?;
    Ok(())
}

fn attach(ebpf: &mut Ebpf, name: &str, tracepoint: Option<&str>) -> Result<()> {
    let program: &mut RawTracePoint =
        ebpf.program_mut(name).context("a probe is missing")?.try_into()?;
    program.load().map_err(|error| refusal(&format!("the probe {name}"), error.into()))?;
    if let Some(tracepoint) = tracepoint {
        program
            .attach(tracepoint)
            .map_err(|error| refusal(&format!("a probe on {tracepoint}"), error.into()))?;
    }
    Ok(())
}

/// The file in which the kernel describes a loaded program.
pub fn details(ebpf: &Ebpf, name: &str) -> Option<File> {
    let descriptor = ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd();
    File::open(format!("/proc/self/fdinfo/{descriptor}")).ok()
}

/// Where a program can be preempted, as on Linux 7.2, its CPU skips it until it has resumed.
pub fn skipped_runs(details: &File) -> Option<u64> {
    let mut text = [0; 512];
    let len = details.read_at(&mut text, 0).ok()?;
    let mut lines = str::from_utf8(&text[..len]).ok()?.lines();
    lines.find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
}

/// One line with the remedy. The verifier's log can run to megabytes, so it is a diagnostic.
fn refusal(what: &str, error: anyhow::Error) -> anyhow::Error {
    if let Some(ProgramError::LoadError { verifier_log, .. }) = error.downcast_ref() {
        verifier_log.to_string().lines().for_each(|line| log::debug!("{line}"));
    }
    let cause = error.root_cause();
    let remedy = match cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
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
