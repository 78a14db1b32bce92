//! What the probes send. A record is a [`Header`] and a body.

use bytemuck::{Pod, Zeroable};

use crate::{CommandKey, Key, Losses, Name};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub kind: u64,
    pub time: u64,
}

pub trait Body: Pod {
    const KIND: u64;
}

macro_rules! kinds {
    ($($kind:literal: $body:ty,)*) => {
        $(impl Body for $body {
            const KIND: u64 = $kind;
        })*
    };
}

kinds! {
    1: Made,
    2: Reading,
    3: Level,
    4: Started,
    5: Environment,
    6: CommandKey,
    7: Exit,
    8: Resident,
    9: Stray,
    10: Tmpfs,
    11: Kill,
12: Arguments,
}

/// A path as the kernel links it: from the last name to the first, each ending in NUL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Path<const N: usize> {
    pub len: u32,
    /// 0 if the path was too long, or is not known.
    pub is_whole: u32,
    pub names: [u8; N],
}

// SAFETY: all zeroes is a valid value of each field.
unsafe impl<const N: usize> Zeroable for Path<N> {}
// SAFETY: any bits are valid, and each `N` in use is a multiple of 8, which leaves no padding.
unsafe impl<const N: usize> Pod for Path<N> {}

pub type FilePath = Path<384>;
pub type CgroupPath = Path<768>;

/// A cgroup of a job was made, or was found running.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Made {
    pub key: Key,
    /// 0 for the job's own cgroup.
    pub parent: Key,
    pub origin: u64,
    /// For a job that was just made, the command line of the `slurmstepd` that made it.
    pub title: [u8; 64],
    pub path: CgroupPath,
}

/// The values of [`Made::origin`].
pub mod origin {
    pub const ROOT: u64 = 0;
    pub const USER: u64 = 1;
    /// It was there before the tracer.
    pub const FOUND: u64 = 2;
    /// It got its memory controller, or its entry, some time after it was made.
    pub const LATE: u64 = 3;
}

/// The counters of a tracked cgroup.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Reading {
    pub key: Key,
    pub occasion: u64,
    /// Used, and cache, in this cgroup alone.
    pub own: u64,
    pub cache: u64,
    pub total: u64,
    pub peak: u64,
    /// The most that was charged below it and on no list.
    pub kernel_peak: u64,
    pub counters: Counters,
    /// The smallest limit on the way up, or `u64::MAX`.
    pub limit: u64,
    pub overflow: Overflow,
}

/// What a job has had beyond its share, since the probes began.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Overflow {
    pub losses: Losses,
    /// When the last of those was, or 0.
    pub lost_at: u64,
    /// Events that were left out to bound its rate of lines.
    pub omitted: u64,
}

/// The values of [`Reading::occasion`].
pub mod occasion {
    pub const TICK: u64 = 0;
    pub const REQUEST: u64 = 1;
    pub const NEAR_LIMIT: u64 = 2;
    pub const REMOVED: u64 = 3;
    pub const OOM: u64 = 4;
}

/// The kernel's own figures for a cgroup and all below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    pub usage: u64,
    pub watermark: u64,
    /// Its own limits, or `u64::MAX`.
    pub max: u64,
    pub high: u64,
    /// On cgroup v1 these two count memory and swap together.
    pub swap_usage: u64,
    pub swap_watermark: u64,
    /// Cache that was dropped and read again, on the kernels whose v1 `memory.stat` lacks that.
    pub file_refaults: u64,
}

/// The total of a job or step has moved.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Level {
    pub key: Key,
    pub total: u64,
}

/// The first program of a cgroup began, or the first of a user's after one that root ran there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Started {
    pub key: Key,
    /// The kernel's count of execs, which a fork inherits. What `slurmstepd` launches has the same
    /// count, and whatever those programs launch has a higher one.
    pub exec_id: u64,
    pub pid: u32,
    pub uid: u32,
}

/// A piece of the environment of a [`Started`] process, or of one that has grown large.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Environment {
    pub key: Key,
    pub pid: u32,
    pub offset: u32,
    pub len: u32,
    /// The length of the whole.
    pub total: u32,
    pub bytes: [u8; 4096],
}

/// The arguments of `srun`, or of a process that has grown large and has more than an [`Image`] holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Arguments {
    pub who: Who,
    /// The length of all of them.
    pub len: u64,
    pub bytes: [u8; 4096],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Who {
    /// The nearest tracked cgroup.
    pub key: Key,
    /// When it was forked, which tells it from others with its pid.
    pub start: u64,
    pub pid: u32,
    pub uid: u32,
    pub name: Name,
}

/// The program that a process runs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Image {
    pub executable: FilePath,
    /// The length of all the arguments, of which `args` has the start.
    pub args_len: u64,
    pub args: [u8; 256],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Exit {
    pub who: Who,
    /// As `wait` gives it.
    pub status: u64,
    pub peak: u64,
    pub sender: Sender,
    pub executable: FilePath,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Sender {
    pub kind: u64,
    pub pid: u32,
    pub uid: u32,
    pub name: Name,
}

/// The values of [`Sender::kind`].
pub mod sender {
    pub const UNKNOWN: u64 = 0;
    pub const PROCESS: u64 = 1;
    pub const KERNEL: u64 = 2;
    pub const OOM_KILLER: u64 = 3;
    /// A process of the same user in the same cgroup.
    pub const PEER: u64 = 4;
}

/// A living process, at an OOM or on request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Resident {
    pub who: Who,
    pub occasion: u64,
    pub anon: u64,
    pub shmem: u64,
    pub peak: u64,
    pub mapped: u64,
    /// The block that it is filling and what is left of that, or zeroes.
    pub block: u64,
    pub block_left: u64,
    pub block_is_gradual: u64,
    /// When it last allocated enough to be sampled, or 0.
    pub sampled_at: u64,
    pub parent_pid: u32,
    /// 1 if it runs its parent's program, and so may share its pages.
    pub is_fork: u32,
    pub page_tables: u64,
    /// The reserved huge pages that it maps, if they count toward limits.
    pub hugetlb: u64,
}

/// At an OOM, a cgroup that has no entry and holds memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stray {
    /// The nearest tracked cgroup.
    pub above: Key,
    pub own: u64,
    pub is_removed: u64,
    /// As in [`Kill`].
    pub job_depth: u64,
    pub path: CgroupPath,
}

/// At an OOM, a tmpfs in the victim's view that holds files.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tmpfs {
    pub used: u64,
    /// The part of that in files that have a name and are the victim's user's.
    pub in_files: u64,
    pub path: FilePath,
}

/// One victim. The rows of its OOM's scene come before the first one.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Kill {
    pub oom: Oom,
    pub victim: Who,
    pub parent: Who,
    /// The victim whose memory this process shared, or 0.
    pub died_with: u64,
    pub anon: u64,
    pub shmem: u64,
    pub file: u64,
    pub swap: u64,
    pub page_tables: u64,
    pub peak: u64,
    /// The smallest limit on the way up from the victim, or `u64::MAX`.
    pub limit: u64,
    /// How many names lead the victim's path down to a job's folder that root made, or 0.
    pub job_depth: u64,
    pub image: Image,
    pub victim_path: CgroupPath,
    pub full_path: CgroupPath,
}

/// One OOM, which may have many victims.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Oom {
    /// When its first victim was marked.
    pub id: u64,
    pub full: u64,
    /// The cgroup that was full, whether tracked or not.
    pub full_key: Key,
    pub counters: Counters,
    /// The NUMA nodes that the trigger could use, a bit each.
    pub numa_nodes: u64,
    /// The sums of the lists of all that was full. `anon` is the part of `used` that is not locked.
    pub used: u64,
    pub anon: u64,
    pub cache: u64,
    /// Two parts of the kernel's memory in a cgroup that was full.
    pub sockets: u64,
    pub zswap: u64,
    /// 0 if some row of the scene is missing.
    pub is_whole: u64,
    pub trigger: Who,
    pub trigger_thread: Name,
}

/// The values of [`Oom::full`].
pub mod full {
    pub const UNKNOWN: u64 = 0;
    pub const CGROUP: u64 = 1;
    /// The NUMA nodes that the trigger could use, which are often all there are.
    pub const NODES: u64 = 2;
}
