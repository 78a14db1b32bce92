//! The architectures that oomtrace is packaged for, under the names that each tool has for them.

use std::env;

use anyhow::{Context, Result};

#[derive(Debug, PartialEq, Hash)]
pub struct Arch {
    /// As Rust, RPM and QEMU call it.
    pub name: &'static str,
    pub debian: &'static str,
}

pub const X86_64: &Arch = &Arch { name: "x86_64", debian: "amd64" };
pub const ARM64: &Arch = &Arch { name: "aarch64", debian: "arm64" };
pub const ALL: [&Arch; 2] = [X86_64, ARM64];

impl Arch {
    pub fn of_this_machine() -> Result<&'static Self> {
        let found = ALL.into_iter().find(|arch| arch.is_native());
        found.with_context(|| format!("{} is neither x86-64 nor arm64", env::consts::ARCH))
    }

    pub fn is_native(&self) -> bool {
        self.name == env::consts::ARCH
    }

    pub fn triple(&self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }
}
