//! How much memory a subject holds and held.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Newer, Text};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    /// What the kernel cannot simply drop: anonymous, tmpfs and shared, and locked memory, and
    /// reserved huge pages where they count toward limits.
    pub used_bytes: Option<u64>,
    /// The highest `used_bytes`. For a step or job, the highest total at one moment.
    pub peak_bytes: Option<u64>,
    /// The kernel's own high-water mark, which newer Slurm calls MaxRSS.
    pub peak_with_cache_bytes: Option<u64>,
    /// The most that was in swap, which `peak_bytes` does not count. Left out if none was.
    pub peak_swap_bytes: Option<u64>,
    /// The most that was charged and was neither used memory nor cache: page tables, stacks,
    /// buffers and the like.
    pub peak_kernel_bytes: Option<u64>,
    /// The most that it had of mapped files.
    pub peak_mapped_bytes: Option<u64>,
    /// The smallest limit on the way up from the subject. Left out if there is none.
    pub limit_bytes: Option<u64>,
    #[serde(flatten)]
    pub kinds: Kinds,
    /// The course of a step's or job's `used_bytes`, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Point>,
}

/// Sizes by kind. They do not overlap, but for the three that are parts of `kernel_bytes`.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kinds {
    /// The programs' own memory, locked pages included.
    pub anon_bytes: Option<u64>,
    /// Files in tmpfs, and shared memory.
    pub shmem_bytes: Option<u64>,
    /// Cache that is neither dirty nor being written. For a process, the files that it maps.
    pub cache_bytes: Option<u64>,
    pub dirty_bytes: Option<u64>,
    pub writeback_bytes: Option<u64>,
    /// Kernel memory and socket buffers. For a process, its page tables.
    pub kernel_bytes: Option<u64>,
    /// The part of `kernel_bytes` that is page tables.
    pub page_table_bytes: Option<u64>,
    /// The part of `kernel_bytes` that is the buffers of network sockets. Left out if none is.
    pub socket_bytes: Option<u64>,
    /// The part of `kernel_bytes` in which zswap keeps swapped pages. Left out if none is.
    pub zswap_bytes: Option<u64>,
    /// Reserved huge pages that count toward the limit. Left out if none do.
    pub hugetlb_bytes: Option<u64>,
    /// In swap, and so in none of the other sizes.
    pub swap_bytes: Option<u64>,
}

impl Kinds {
    /// The kernel's memory that no field of its own accounts for.
    pub fn other_kernel(&self) -> Option<u64> {
        let parts = [self.page_table_bytes, self.socket_bytes, self.zswap_bytes];
        Some(parts.into_iter().flatten().fold(self.kernel_bytes?, u64::saturating_sub))
    }

    /// The cache that cannot be dropped until it has reached the disk.
    pub fn unwritten(&self) -> u64 {
        self.dirty_bytes.unwrap_or(0).saturating_add(self.writeback_bytes.unwrap_or(0))
    }

    /// Clean, dirty and being written.
    pub fn all_cache(&self) -> Option<u64> {
        Some(self.cache_bytes?.saturating_add(self.unwritten()))
    }
}

/// A level of used memory. It holds until the next point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// How long before `@timestamp`.
    pub ago_ms: u64,
    pub used_bytes: u64,
}

/// Every process of one name that ran in a task.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub name: Text,
    pub count: u64,
    /// How many of them died of a signal. Left out if none did.
    pub signalled: Option<u64>,
    /// How many of them exited with a status other than 0. Left out if none did.
    pub failed: Option<u64>,
    /// The `ulimit -v` under which one of them failed or died.
    pub address_limit_bytes: Option<u64>,
    /// The highest anonymous and shared memory of any one of them.
    pub peak_bytes: u64,
    /// Summed over them.
    pub cpu_seconds: f64,
    /// Summed over them.
    pub wall_seconds: f64,
}

impl Command {
    /// Adds more runs of the same command.
    pub fn add(&mut self, more: &Self) {
        self.count = self.count.saturating_add(more.count);
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        (self.signalled, self.failed) =
            (sum(self.signalled, more.signalled), sum(self.failed, more.failed));
        self.address_limit_bytes = more.address_limit_bytes.or(self.address_limit_bytes);
        self.peak_bytes = self.peak_bytes.max(more.peak_bytes);
        self.cpu_seconds += more.cpu_seconds;
        self.wall_seconds += more.wall_seconds;
    }
}

/// The rows that an array leaves out. They are its smallest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Omitted {
    pub count: u64,
    /// The sum of their `used_bytes` less any `shared_bytes`, or for `commands` of their `peak_bytes`.
    pub bytes: u64,
}

impl Omitted {
    /// These rows, and one more of so many bytes.
    pub fn and(self, bytes: u64) -> Self {
        Self { count: self.count.saturating_add(1), bytes: self.bytes.saturating_add(bytes) }
    }
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slowdown {
    pub cause: SlowdownCause,
    /// For how long it had gone on.
    pub seconds: f64,
    /// The `memory.high` that throttles the job.
    pub high_bytes: Option<u64>,
    /// How much was dropped or swapped out, and then read again, in that time.
    pub reread_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlowdownCause {
    /// The kernel puts the job to sleep for being above `memory.high`.
    MemoryHigh,
    /// The files that the job works on do not fit beside its programs.
    CacheThrashing,
    /// The programs do not fit, and move in and out of swap.
    Swapping,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}
