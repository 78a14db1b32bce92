//! Names the cause of a kill from its scene, whether the probes or a kernel log described it.

use crate::event::{Cause, Kinds, Level, Oom};

/// The cause of an OOM in a limit that is the victim's own, or none if the scene does not show one.
pub fn cause(oom: &Oom, victim_step: Option<&str>) -> Option<Cause> {
    let kinds = &oom.kinds;
    let full = oom.usage_bytes.or(oom.limit_bytes)?;
    let mut sizes: Vec<u64> = oom.processes.iter().map(|row| row.used_bytes).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let (largest, second) = (sizes.first().copied(), sizes.get(1).copied().unwrap_or(0));

    // Shared memory that a process maps is that process's doing, not a file left in tmpfs.
    let programs = kinds.anon_bytes.max(largest)?;

    let others = [
        (kinds.shmem_bytes.unwrap_or(0), Cause::Tmpfs),
        (kinds.hugetlb_bytes.unwrap_or(0), Cause::Hugetlb),
        (kinds.kernel_bytes.unwrap_or(0), kernel_cause(kinds)),
        (kinds.unwritten(), Cause::DirtyCache),
    ];
    let (bytes, kind) = others.into_iter().max()?;
    if bytes > programs + programs / 16 {
        return Some(kind);
    }

    let other_steps = oom.steps.iter().filter(|row| row.step.as_deref() != victim_step);
    let in_other_steps: u64 = other_steps.map(|row| row.used_bytes).sum();
    if oom.level == Some(Level::Job) && in_other_steps >= full / 4 {
        return Some(Cause::OtherStep);
    }

    // Forked workers each show the pages that they share, so a large share alone proves nothing.
    let largest = largest?;
    let stands_out = largest >= programs / 3 && largest >= second + second / 2;
    // The kernel can take a second victim while the first, in no list now, still holds the memory.
    let is_accounted_for = sizes.iter().sum::<u64>() >= programs / 2;
    if stands_out {
        Some(Cause::OneProcess)
    } else {
        is_accounted_for.then_some(Cause::ManyProcesses)
    }
}

/// The kind that is the greater part of the kernel's memory, if one is.
fn kernel_cause(kinds: &Kinds) -> Cause {
    let parts = [
        (kinds.page_table_bytes, Cause::PageTables),
        (kinds.socket_bytes, Cause::Sockets),
        (kinds.zswap_bytes, Cause::Zswap),
    ];
    let half = kinds.kernel_bytes.unwrap_or(0) / 2;
    parts.into_iter().find(|(bytes, _)| *bytes > Some(half)).map_or(Cause::Kernel, |part| part.1)
}
