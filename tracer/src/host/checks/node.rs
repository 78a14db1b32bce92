//! Checks what the kernel lets this process see.

use std::{fs, os::unix::fs::MetadataExt};

use oomtrace_core::event::Finding;

use crate::host::cgroup::{Hierarchy, Version};

/// The kernel gives the host's namespaces fixed inode numbers.
const HOST_NAMESPACES: [(&str, u64); 2] = [("cgroup", 0xEFFF_FFFB), ("pid", 0xEFFF_FFFC)];

pub fn check(hierarchy: &Hierarchy) -> Vec<Finding> {
    let version = if hierarchy.version() == Version::V1 { 1 } else { 2 };
    let mount = hierarchy.dir(hierarchy.root());
    let mount = mount.to_string_lossy();
    let mount = mount.trim_end_matches('/');
    let mut findings =
        vec![Finding::ok("cgroups", format!("The memory controller is on v{version}, at {mount}"))];
    for (kind, host) in HOST_NAMESPACES {
        if fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|own| own.ino() != host) {
            findings.push(Finding::warning(
                "namespaces",
                format!("Details of jobs cannot be looked up from inside a {kind} namespace"),
                format!("run oomtrace in the host's {kind} namespace"),
            ));
        }
    }
    if fs::read_to_string("/proc/cmdline").is_ok_and(|options| options.contains("nokmem")) {
        findings.push(Finding::warning(
            "kernel_memory",
            "Kernel memory is not charged to jobs, so it is not measured",
            "boot without cgroup.memory=nokmem",
        ));
    }
    findings
}
