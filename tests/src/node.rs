//! What the machine under test has.

use std::{fmt, fs, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::{MIB, process::read};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// A machine to throw away, whose memory may be exhausted and whose settings may be changed.
    Guest,
    /// Full speed, with no emulator.
    Native,
    CgroupV1,
    CgroupV2,
    /// This release or a later one, as `Slurm(24, 11)`.
    Slurm(u32, u32),
    /// A guest booted with systemd. It runs only the scenarios that need this.
    Systemd,
    /// Two NUMA nodes.
    Numa,
    Swap,
    /// A kernel that can compress what it swaps, and charges that to the cgroup.
    Zswap,
    /// Cgroups mounted with `memory_hugetlb_accounting`.
    Hugetlb,
    /// A kernel that preempts programs on tracepoints.
    Preemption,
    /// A kernel that can be locked down.
    Lockdown,
    /// OpenMPI's `mpirun`.
    Mpi,
    Rsyslog,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Slurm(year, month) => write!(f, "Slurm {year}.{month:02}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

pub struct Node {
    /// Declared rather than detected, so that a missing program fails its scenarios.
    features: Vec<String>,
    cgroup_v2: bool,
    slurm: (u32, u32),
}

impl Node {
    pub(crate) fn new(features: &[String]) -> Result<Self> {
        let version = Command::new("/usr/sbin/slurmd").arg("-V").output();
        let version = version.context("cannot run slurmd; `cargo xtask test` installs it")?;
        let version = String::from_utf8(version.stdout)?;
        let mut numbers = version.split([' ', '.']).filter_map(|word| word.parse().ok());
        let slurm = numbers.next().zip(numbers.next()).context("slurmd printed no version")?;
        let cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        Ok(Self { features: features.to_vec(), cgroup_v2, slurm })
    }

    pub fn has(&self, need: Need) -> bool {
        match need {
            Need::Native => !self.has(Need::Guest),
            Need::CgroupV1 => !self.cgroup_v2,
            Need::CgroupV2 => self.cgroup_v2,
            Need::Slurm(year, month) => self.slurm >= (year, month),
            declared => self.features.contains(&declared.to_string()),
        }
    }

    /// The size of a transparent huge page.
    pub fn huge_page_mib(&self) -> u64 {
        let bytes = read("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
        bytes.trim().parse::<u64>().expect("the kernel has huge pages") / MIB
    }

    /// Runs `work` while the node has a pool of huge pages of that size.
    pub fn with_reserved_pages<T>(&self, mib: u64, work: impl FnOnce() -> T) -> T {
        let reserve = |pages: u64| fs::write("/proc/sys/vm/nr_hugepages", pages.to_string());
        reserve(mib / self.huge_page_mib()).unwrap();
        let result = work();
        reserve(0).unwrap();
        result
    }

    /// The folder to which the paths of memory cgroups are relative.
    pub fn memory_root(&self) -> &'static str {
        if self.cgroup_v2 { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/memory" }
    }
}
