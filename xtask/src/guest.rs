//! The guests, each a generation of kernel and Slurm.

use crate::arch::{ARM64, Arch, X86_64};

#[derive(Clone, Copy)]
pub struct Guest {
    pub name: &'static str,
    pub suite: &'static str,
    pub arch: &'static Arch,
    pub cgroup: &'static str,
    /// As `scenarios --has` takes them, apart from `guest`.
    pub features: &'static [&'static str],
    /// The filters that pick its scenarios in a plain `cargo xtask test`, if it takes part, and
    /// in any other run. No filter means every scenario.
    pub plain: Option<&'static [&'static str]>,
    pub full: &'static [&'static str],
}

/// Enough to load every probe, and to see kills, peaks and their explanation through Slurm.
const SHORT: &[&str] = &[
    "slurm_says::",
    "doctor::a_sound_node",
    "late_start::",
    "fill_the_limit",
    "fills_the_limit",
    "peaks::reserved_huge_pages",
    "causes::a_steps_limit",
    "peaks::a_scripts_commands",
    "peaks::many_threads",
    "victims::a_vfork_child",
    "a_job_that_thrashes",
    "a_sluid_folder",
];

/// All that the architecture or the size of a page can bear on.
const KILLS_AND_PEAKS: &[&str] = &[
    "causes::",
    "doctor::",
    "late_start::",
    "not_oom::kill_9",
    "peaks::",
    "pressure::",
    "slurm_says::",
    "usage::",
    "victims::",
];

const BOOKWORM: Guest = Guest {
    name: "bookworm",
    suite: "bookworm",
    arch: X86_64,
    cgroup: "v2",
    features: &["lockdown"],
    plain: None,
    full: &[],
};

/// The longest runs come first.
pub static GUESTS: [Guest; 6] = [
    Guest {
        name: "trixie",
        suite: "trixie",
        features: &["numa", "swap", "hugetlb", "lockdown", "mpi", "rsyslog"],
        plain: Some(&[]),
        ..BOOKWORM
    },
    Guest {
        name: "arm64",
        suite: "trixie",
        arch: ARM64,
        features: &["swap", "zswap", "lockdown"],
        full: KILLS_AND_PEAKS,
        ..BOOKWORM
    },
    Guest {
        name: "systemd",
        suite: "trixie",
        features: &["systemd"],
        plain: Some(&[]),
        ..BOOKWORM
    },
    Guest { name: "bullseye", suite: "bullseye", cgroup: "v1", plain: Some(SHORT), ..BOOKWORM },
    BOOKWORM,
    Guest {
        name: "forky",
        suite: "forky",
        features: &["swap", "zswap", "hugetlb", "lockdown", "preemption"],
        plain: Some(SHORT),
        ..BOOKWORM
    },
];

pub fn names() -> Vec<&'static str> {
    GUESTS.iter().map(|guest| guest.name).collect()
}

pub fn named(name: &str) -> Option<&'static Guest> {
    GUESTS.iter().find(|guest| guest.name == name)
}

impl Guest {
    /// For a kernel from elsewhere. Debian 12's Slurm works on either version of cgroups.
    pub fn for_any_kernel(cgroup: &'static str) -> Self {
        // On v2 that Slurm lets every job swap, whatever it is told.
        let features: &[_] = if cgroup == "v1" { &["numa", "swap"] } else { &["numa"] };
        Self { name: "kernel", cgroup, features, ..BOOKWORM }
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.contains(&feature)
    }

    /// Guests of one suite and architecture share an image, and so must agree on these.
    pub fn packages(&self) -> String {
        let more = match self.suite {
            _ if self.arch == ARM64 => "linux-image-arm64-16k,mawk",
            "trixie" => {
                "linux-image-cloud-amd64,systemd-sysv,dbus,libpam-systemd,udev,sudo,rsyslog,\
                 openmpi-bin,rpm"
            }
            _ => "linux-image-cloud-amd64",
        };
        format!(
            "busybox-static,kmod,iproute2,procps,mount,munge,slurmd,slurmctld,slurm-client,tmux,{more}"
        )
    }
}
