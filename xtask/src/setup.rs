//! Installs what is missing. On Debian that is automatic; elsewhere it names what to install.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::{ARM64, Arch},
    shell::{Run, as_root, cache, command},
};

/// The LLVM of `bpf-linker` must be no older than the compiler's.
const LLVM: u32 = 22;
const BPF_LINKER: &str = "0.13.0";
const ZIG: [&str; 2] = ["cargo-zigbuild==0.24.1", "ziglang==0.17.1"];
const SNAKEMAKE: [&str; 2] = ["snakemake==9.27.2", "snakemake-executor-plugin-slurm==2.8.0"];

pub fn for_building() -> Result<()> {
    programs(&[("cc", "build-essential")])?;
    rust_source()?;
    bpf_linker()
}

pub fn for_linting() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if command(&format!("cargo {subcommand} --version")).text().is_err() {
            eprintln!("Installing {component}");
            command("timeout 300 rustup component add").arg(component).run()?;
        }
    }
    Ok(())
}

pub fn for_native_scenarios() -> Result<()> {
    programs(&[
        ("curl", "curl"),
        ("ip", "iproute2"),
        ("javac", "default-jdk-headless"),
        ("jq", "jq"),
        ("mksquashfs", "squashfs-tools"),
        ("mpirun", "openmpi-bin"),
        ("munged", "munge"),
        ("node", "nodejs"),
        ("prometheus", "prometheus"),
        ("promtool", "prometheus"),
        ("ps", "procps"),
        ("rsyslogd", "rsyslog"),
        ("samtools", "samtools"),
        ("slurmctld", "slurmctld"),
        ("slurmd", "slurmd"),
        ("srun", "slurm-client"),
        ("tmux", "tmux"),
    ])?;
    snakemake()
}

/// The lab's users run it, so neither it nor its Python may be in somebody's home.
fn snakemake() -> Result<()> {
    let environment = Path::new("/var/cache/oomtrace-tests/snakemake");
    if environment.join("bin/snakemake").exists() {
        return Ok(());
    }
    if command("/usr/bin/python3 -c").arg("import ensurepip").text().is_err() {
        install(&["python3-venv"])?;
    }
    eprintln!("Installing {} in {}", SNAKEMAKE.join(" and "), environment.display());
    as_root("/usr/bin/python3").args(["-m", "venv"]).arg(environment).run()?;
    as_root(environment.join("bin/pip")).args(["install", "--quiet"]).args(SNAKEMAKE).run()
}

pub fn for_benchmarks() -> Result<()> {
    programs(&[("bpftrace", "bpftrace"), ("jq", "jq")])
}

pub fn for_guests(arch: &Arch) -> Result<()> {
    let qemu = if arch == ARM64 { "qemu-system-arm" } else { "qemu-system-x86" };
    programs(&[
        ("cpio", "cpio"),
        ("mke2fs", "e2fsprogs"),
        ("mmdebstrap", "mmdebstrap"),
        ("modprobe", "kmod"),
        (&format!("qemu-system-{}", arch.name), qemu),
        ("xz", "xz-utils"),
        ("zstd", "zstd"),
    ])
}

/// Rust's standard library for an architecture.
pub fn rust_target(arch: &Arch) -> Result<()> {
    let library = command("rustc --print target-libdir --target").arg(arch.triple()).text()?;
    if !Path::new(&library).exists() {
        eprintln!("Installing Rust's library for {}", arch.name);
        command("timeout 300 rustup target add").arg(arch.triple()).run()?;
    }
    Ok(())
}

/// Zig can link against an older glibc than the machine's. Returns the folder of its programs.
pub fn zig() -> Result<PathBuf> {
    let environment = cache()?.join("zig");
    let bin = environment.join("bin");
    if !bin.join("cargo-zigbuild").exists() {
        if command("python3 -c").arg("import ensurepip").text().is_err() {
            install(&["python3-venv"])?;
        }
        eprintln!("Installing {} in {}", ZIG.join(" and "), environment.display());
        command("python3 -m venv").arg(&environment).run()?;
        std::process::Command::new(bin.join("pip")).arg("install").args(ZIG).run()?;
    }
    Ok(bin)
}

fn rust_source() -> Result<()> {
    let source = Path::new(&command("rustc --print sysroot").text()?).join("lib/rustlib/src");
    if source.join("rust/library").exists() {
        return Ok(());
    }
    eprintln!("Installing rust-src, from which `core` is built for the BPF target");
    // Where its server is out of reach, rustup waits for good.
    if command("timeout 90 rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    ensure!(is_installed("micromamba"), "install rust-src: `rustup component add rust-src`");
    eprintln!("rustup could not, so it comes from conda-forge");
    let version = command("rustc --version").text()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let scratch = tempfile::tempdir()?;
    let prefix = scratch.path().join("rust-src");
    command(&format!("micromamba create --yes --no-deps -c conda-forge rust-src={version} -p"))
        .arg(&prefix)
        .run()?;
    std::fs::create_dir_all(&source)?;
    command("cp -RL").arg(prefix.join("lib/rustlib/src/rust")).arg(source).run()
}

fn bpf_linker() -> Result<()> {
    if is_installed("bpf-linker") {
        return Ok(());
    }
    let prefix = env::var_os("LLVM_PREFIX").map(PathBuf::from);
    if prefix.is_none() {
        install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])
            .context("bpf-linker needs LLVM's development files, or their place in LLVM_PREFIX")?;
    }
    eprintln!("Installing bpf-linker {BPF_LINKER}");
    command(&format!("cargo install bpf-linker --version {BPF_LINKER} --locked"))
        .args(["--no-default-features", "--features", &format!("llvm-{LLVM}")])
        .env("LLVM_PREFIX", prefix.unwrap_or(format!("/usr/lib/llvm-{LLVM}").into()))
        .run()
}

/// Each program with the Debian package that has it.
pub fn programs(wanted: &[(&str, &str)]) -> Result<()> {
    let (missing, packages): (Vec<_>, Vec<_>) =
        wanted.iter().copied().filter(|(program, _)| !is_installed(program)).unzip();
    if missing.is_empty() {
        return Ok(());
    }
    install(&packages).with_context(|| format!("missing {}", missing.join(", ")))
}

fn install(packages: &[&str]) -> Result<()> {
    let list = packages.join(" ");
    ensure!(is_installed("apt-get"), "install this distribution's packages for Debian's {list}");
    eprintln!("Installing {list}");
    // One broken source among others fails the update, but need not fail the installation.
    if let Err(error) = as_root("apt-get").arg("update").run() {
        eprintln!("{error:#}");
    }
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes"])
        .arg("--no-install-recommends")
        .args(packages)
        .run()
}

fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.any(|folder| folder.join(program).exists())
}
