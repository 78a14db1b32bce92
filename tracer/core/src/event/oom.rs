//! The scene of a kill: what was full, and who held it at that instant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Earlier, Kinds, Newer, Omitted, Outlook, Point, Slurm, Text, User};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Oom {
    /// Shared by the victims of one OOM.
    pub id: Text,
    pub level: Option<Level>,
    pub cause: Option<Cause>,
    /// The cgroup that was full, as the kernel's log names it.
    pub cgroup: Option<Text>,
    /// Its limit, or the node's memory at the level `node`.
    pub limit_bytes: Option<u64>,
    /// All that was charged to it, cache and kernel memory included.
    pub usage_bytes: Option<u64>,
    /// What filled it.
    #[serde(flatten)]
    pub kinds: Kinds,
    /// The NUMA nodes that were full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numa_nodes: Vec<u32>,
    pub trigger: Option<Trigger>,
    /// The victim died only because it shared its memory with this one, as a vfork child does.
    pub died_with_pid: Option<u32>,
    /// The victim's job, or its `oomtrace run`, on this node.
    pub job: Option<StepRow>,
    /// The job's steps on this node: the victim's, then the largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepRow>,
    pub steps_omitted: Option<Omitted>,
    /// The job's tasks on this node: the victim's, then the largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskRow>,
    pub tasks_omitted: Option<Omitted>,
    /// The job's processes, or outside a job those of what was full: the victim, then the largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessRow>,
    pub processes_omitted: Option<Omitted>,
    /// Those processes by name, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<CommandTotal>,
    pub commands_omitted: Option<Omitted>,
    /// Who held the memory, when what was full is more than one job. Largest first; for root only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    pub holders_omitted: Option<Omitted>,
    /// At the level `node`, what no cgroup accounts for: the kernel, its reserves, drivers and
    /// pools of huge pages.
    pub unaccounted_bytes: Option<u64>,
    /// For the cause `tmpfs`: the tmpfs mounts that hold files, as the job sees them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    pub outlook: Option<Outlook>,
    /// Added by `explain` and `report`, from the node's history.
    pub earlier: Option<Earlier>,
    /// The course of the job's used memory, oldest first. It is finest just before the kill.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Point>,
}

/// What was full.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Step,
    Job,
    /// Any other cgroup, that of an `oomtrace run` too, or one that a kernel log does not name.
    Cgroup,
    Numa,
    Node,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    OneProcess,
    ManyProcesses,
    /// Files in tmpfs. From a kernel log, which cannot tell, any shared memory.
    Tmpfs,
    /// Shared memory that is in no file with a name.
    SharedMemory,
    DirtyCache,
    /// Reserved huge pages, on a node where they count toward limits.
    Hugetlb,
    PageTables,
    /// The buffers of network sockets.
    Sockets,
    /// Swapped pages that the kernel keeps in memory, compressed.
    Zswap,
    /// Kernel memory, where none of page tables, sockets and zswap is the greater part of it.
    Kernel,
    /// Other steps than the victim's held much of the job's limit.
    OtherStep,
    /// What was full was not one of the job's own limits.
    OutsideJob,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}

/// The process whose allocation failed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trigger {
    pub pid: Option<u32>,
    pub name: Text,
    /// The thread's name, where it has one of its own.
    pub thread: Option<Text>,
    /// Its job, step and task.
    pub slurm: Option<Slurm>,
    pub user: Option<User>,
}

/// A step, or with no `step` a job.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepRow {
    pub step: Option<Text>,
    pub used_bytes: u64,
    pub peak_bytes: Option<u64>,
    pub peak_with_cache_bytes: Option<u64>,
    /// The smallest limit on the way up from it.
    pub limit_bytes: Option<u64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskRow {
    pub step: Option<Text>,
    /// Left out for a step whose processes are in no task.
    pub task: Option<u32>,
    /// As `slurm.rank`.
    pub rank: Option<u32>,
    pub used_bytes: u64,
    pub peak_bytes: Option<u64>,
    /// The name of its largest process.
    pub largest: Option<Text>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessRow {
    pub pid: u32,
    pub name: Text,
    pub step: Option<Text>,
    pub task: Option<u32>,
    pub user: Option<User>,
    /// The MPI rank that its environment claims.
    pub rank: Option<u32>,
    /// Its anonymous and shared memory. A page that processes share counts for each.
    pub used_bytes: u64,
    /// About how much of that it shares, and is counted for another process of its task.
    pub shared_bytes: Option<u64>,
}

impl ProcessRow {
    /// What it held that is counted for no other process.
    pub fn own_bytes(&self) -> u64 {
        self.used_bytes.saturating_sub(self.shared_bytes.unwrap_or(0))
    }
}

/// The processes of one name and one user.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandTotal {
    pub name: Text,
    pub user: Option<User>,
    pub count: u64,
    /// Their sum, with the pages that they share counted once.
    pub used_bytes: u64,
}

/// A job, or a cgroup outside any job.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub cgroup: Text,
    pub job_id: Option<u32>,
    pub user: Option<User>,
    pub used_bytes: u64,
    /// True if the cgroup is gone, and this is what it left behind in tmpfs or shared memory.
    pub ended: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    pub path: Text,
    /// All that the mount holds, which on a shared mount includes the files of other jobs.
    pub used_bytes: u64,
}
