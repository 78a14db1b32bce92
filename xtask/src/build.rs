//! Builds oomtrace and the programs that test it.

use std::{
    env,
    path::{self, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    setup,
    shell::{Run, cargo, target},
};

/// That of RHEL 8.
pub const OLDEST_GLIBC: &str = "2.28";

#[derive(clap::Args)]
pub struct Build {
    /// Use this `oomtrace` instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Build without optimisation, which is quick to make but slow in a guest
    #[arg(long)]
    debug: bool,
}

pub struct Programs {
    pub oomtrace: PathBuf,
    /// Holds `scenarios`, `workload` and `xtask`.
    pub folder: PathBuf,
    pub benchmark: Option<PathBuf>,
}

/// `oomtrace` for this machine.
pub fn release() -> Result<PathBuf> {
    setup::for_building()?;
    cargo("build --release --package oomtrace").run()?;
    Ok(target().join("release/oomtrace"))
}

/// `cargo build` for the oldest glibc.
pub fn portable_cargo(arch: &Arch) -> Result<Command> {
    setup::rust_target(arch)?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([setup::zig()?].into_iter().chain(env::split_paths(&path)))?;
    let mut zigbuild = cargo(&format!("zigbuild --target {}.{OLDEST_GLIBC}", arch.triple()));
    zigbuild.env("PATH", path);
    Ok(zigbuild)
}

impl Build {
    pub fn for_this_machine(&self) -> Result<Programs> {
        self.make(cargo("build"), target())
    }

    /// For every guest, and any other machine with glibc 2.28 or later.
    pub fn portable(&self, arch: &Arch) -> Result<Programs> {
        ensure!(self.can_make(arch), "--binary is for this machine, and not for {}", arch.name);
        self.make(portable_cargo(arch)?, target().join(arch.triple()))
    }

    pub fn can_make(&self, arch: &Arch) -> bool {
        arch.is_native() || self.binary.is_none()
    }

    fn make(&self, mut cargo: Command, output: PathBuf) -> Result<Programs> {
        if self.binary.is_some() {
            cargo.args(["--package", "oomtrace-tests", "--package", "xtask"]);
        } else {
            setup::for_building()?;
        }
        cargo.args((!self.debug).then_some("--release")).run()?;
        let folder = output.join(if self.debug { "debug" } else { "release" });
        let oomtrace = path::absolute(self.binary.clone().unwrap_or(folder.join("oomtrace")))?;
        Ok(Programs { oomtrace, folder, benchmark: None })
    }
}
