//! All that a limit has to hold.

use crate::event::{Event, MIB, Memory};

pub const MARGIN_PERCENT: u64 = 20;
/// A small job's peak does not cover `slurmstepd`, or cache for its reads and writes.
pub const LEAST_MARGIN: u64 = 32 * MIB;

/// Each part is its own peak, so the sum errs high.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    /// With what was in swap.
    pub used: u64,
    pub kernel: u64,
    /// The kernel may drop mapped files, but a program that uses them then crawls.
    pub mapped: u64,
}

impl Need {
    /// Over the summaries of a job or step on one node, and of its parts. None without a peak.
    pub fn of<'a>(summaries: impl Iterator<Item = &'a Event> + Clone) -> Option<Self> {
        let highest = |size: fn(&Memory) -> Option<u64>| {
            summaries.clone().filter_map(|it| size(it.memory.as_ref()?)).max()
        };
        Some(Self {
            used: highest(|it| it.peak_bytes)?
                .saturating_add(highest(|it| it.peak_swap_bytes).unwrap_or(0)),
            kernel: highest(|it| it.peak_kernel_bytes).unwrap_or(0),
            mapped: highest(|it| it.peak_mapped_bytes).unwrap_or(0),
        })
    }

    pub fn total(self) -> u64 {
        self.used.saturating_add(self.kernel).saturating_add(self.mapped)
    }

    /// The limit that suits a job that ran well under `limit`. Much of the kernel's memory and of
    /// mapped files may be idle, so those keep a limit from shrinking and never make it grow.
    pub fn limit_after(self, limit: Option<u64>) -> u64 {
        with_margin(self.total()).min(limit.unwrap_or(u64::MAX)).max(with_margin(self.used))
    }
}

pub fn with_margin(bytes: u64) -> u64 {
    bytes.saturating_add((bytes / 100 * MARGIN_PERCENT).max(LEAST_MARGIN))
}
