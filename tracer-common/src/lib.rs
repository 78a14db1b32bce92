//! What the probes and their loader share. Sizes are bytes, and times are nanoseconds since boot.

#![no_std]

pub mod block;
pub mod layout;
pub mod record;

use bytemuck::{Pod, Zeroable};

/// The sampler reads a cgroup's counters each time a CPU has allocated this much.
pub const STRIDE: u64 = 1 << 20;
/// The most cgroups that all jobs together may have.
pub const MAX_GROUPS: u32 = 16_384;
pub const MAX_JOBS: u32 = 4_096;
pub const MAX_NUMA_NODES: usize = 64;

/// Names a memory cgroup for as long as the kernel runs: its serial number. None is 0.
pub type Key = u64;

/// The name of a thread or process, padded with NULs.
pub type Name = [u8; 16];

/// What the loader tells the probes, apart from the [`layout::Layout`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    /// If not empty, the cgroup of this name is the only job.
    pub only_job: [u64; 4],
    /// Exits are reported from this peak on.
    pub large: u64,
    pub near_limit_percent: u64,
    /// Whether the programs that can be preempted are attached twice.
    pub has_twins: u64,
    pub page_shift: u32,
    pub numa_node_count: u32,
    pub numa_nodes: [u32; MAX_NUMA_NODES],
}

/// The first argument of the program that user space runs by hand. The second is a [`Key`].
pub mod request {
    /// Enter and announce the jobs that are running.
    pub const ADOPT: u64 = 1;
    /// Recount a job, and report its cgroups that have a limit or were busy.
    pub const TICK: u64 = 2;
    /// Recount a job, and report all its cgroups.
    pub const READ_JOB: u64 = 3;
    /// Report the processes of every job.
    pub const READ_PROCESSES: u64 = 4;
    /// The third argument is how much of a cgroup's cache is really `MADV_FREE` memory.
    pub const SET_LAZY: u64 = 5;
    /// Stop tracking a cgroup.
    pub const FORGET: u64 = 6;
    /// The third argument is a peak that the cgroup had before the probes began.
    pub const RESTORE_CGROUP: u64 = 7;
    /// The same for a process in the cgroup. Its pid, its start, and whether the cgroup began with
    /// it follow.
    pub const RESTORE_PROCESS: u64 = 8;
    /// The third argument is how much a cgroup is charged for reserved huge pages.
    pub const SET_HUGETLB: u64 = 9;
}

/// What the probes could not keep or deliver.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Losses {
    pub records: u64,
    pub kills: u64,
    /// Cgroups, processes and commands that found no room in their table.
    pub untracked: u64,
}

/// The processes of one name in one cgroup. The empty name stands for those past the limit.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CommandKey {
    pub group: Key,
    pub name: Name,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CommandTotals {
    pub count: u64,
    /// How many of them died of a signal.
    pub signalled: u64,
    /// How many of them exited with a status other than 0.
    pub failed: u64,
    /// The `ulimit -v` of the last that failed or died under one, or 0.
    pub address_limit: u64,
    pub peak: u64,
    /// The most that one of them had of mapped files.
    pub mapped: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
}

/// A tracked cgroup. Only the probes use its fields.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Group {
    /// The address of its `mem_cgroup`.
    pub memcg: u64,
    pub parent: Key,
    pub job: Key,
    /// Used in this cgroup alone, as of `read_at`.
    pub own: i64,
    pub read_at: u64,
    /// The sum of `own` over its subtree. It runs high when a cgroup frees memory unseen.
    pub total: i64,
    pub peak: i64,
    /// What is charged and on no list: in this cgroup, over its subtree, and the highest of that.
    pub kernel: i64,
    pub kernel_total: i64,
    pub kernel_peak: i64,
    /// The highest total that a recount has found.
    pub counted: i64,
    /// How many CPUs are after a recount, and the running sum of the one that got it.
    pub counters: i64,
    pub tally: i64,
    /// The size of its file lists, and how much of that is `MADV_FREE` memory.
    pub cache: i64,
    pub lazy: i64,
    /// The reserved huge pages that it is known to be charged for. They are on no list.
    pub hugetlb: i64,
    /// What else is charged and on no list while no huge page is being cleared.
    pub off_lists: i64,
    pub huge_at: u64,
    /// The total that user space last heard of.
    pub charted: i64,
    pub charted_at: u64,
    /// The user whose program last began here, plus one.
    pub started_by: u32,
    /// How many execs led to that program. See [`record::Started::exec_id`].
    pub started_exec_id: u32,
    pub command_names: u32,
    /// How far below its job's cgroup it is.
    pub depth: u32,
    pub has_children: u8,
    /// Some cgroup below it has no entry and may hold memory, as one that left files in tmpfs.
    pub has_strays: u8,
    pub saw_strays: u8,
    pub warned: u8,
    /// It was sampled, or its cache or what is on no list grew, since the last tick.
    pub busy: u8,
    pub is_announced: u8,
    pub padding: [u8; 2],
}

/// A process of a job. Only the probes use its fields.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Process {
    /// When it was forked. After a missed exit, the entry under a pid is an earlier process's.
    pub start: u64,
    /// The job whose share the entry counts toward.
    pub job: Key,
    /// The cgroup that all its anonymous memory is charged to, if that is known.
    pub home: Key,
    pub peak: u64,
    /// The most that it has had of mapped files.
    pub mapped: u64,
    /// The kernel's `maxrss` at its exec, which counts the program before.
    pub max_rss_before: u64,
    pub sampled_at: u64,
    pub block: block::Block,
    /// When its program began, and the CPU time of its first thread by then.
    pub since: u64,
    pub cpu_before: u64,
    pub exec_id: u32,
    pub did_exec: u8,
    /// Its cgroup began with it.
    pub is_first: u8,
    pub sent_environment: u8,
    /// Whether `name`, `exec_id` and `image` are filled in. Only the process itself can do that.
    pub is_described: u8,
    pub name: Name,
    pub image: record::Image,
}
