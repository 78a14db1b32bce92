//! Whom an event is about.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Newer, Text};

/// `job_id`, `sluid`, `cgroup_id`, `step`, `task` and `node` come from cgroups that root made. The
/// rest comes from the job's own environment, so it is good only within one `user.id`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slurm {
    pub job_id: Option<u32>,
    pub sluid: Option<Text>,
    /// Tells the job's cgroup on this node from any other that has had its name.
    pub cgroup_id: Option<Text>,
    /// A number, `batch`, `extern` or `interactive`; `0+1` for part of a heterogeneous step.
    pub step: Option<Text>,
    /// The extern step and `task_special` have none.
    pub task: Option<u32>,
    /// Slurm's name for the node where its cgroups carry it, else the short host name.
    pub node: Option<Text>,
    /// The task's `SLURM_PROCID`, where that is not `task`. Slurm 22.05 to 23.11.0 numbers the
    /// cgroups of each node from 0.
    pub rank: Option<u32>,
    pub job_name: Option<Text>,
    pub cluster: Option<Text>,
    /// When Slurm started this attempt. Slurm before 23.02 does not say.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start_time: Option<Timestamp>,
    /// When its time limit ends it. Slurm before 23.02 does not say.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub end_time: Option<Timestamp>,
    pub array_job_id: Option<u32>,
    pub array_task_id: Option<u32>,
    pub array_task_count: Option<u32>,
    /// With `het_offset`, the `123+1` of a heterogeneous job's component.
    pub het_job_id: Option<u32>,
    pub het_offset: Option<u32>,
    /// How often the job had been requeued. Left out on the first attempt.
    pub restart_count: Option<u32>,
    /// The job's nodes, as `node[1-4]`.
    pub node_list: Option<Text>,
    pub node_count: Option<u32>,
    pub request: Option<Request>,
    /// True if an `srun` within the job was given a memory option of its own.
    pub steps_set_memory: Option<bool>,
    pub site: Option<Site>,
    pub unconfirmed: Option<Unconfirmed>,
}

impl Slurm {
    /// The id of the array or heterogeneous job that it is part of.
    pub fn family(&self) -> Option<u32> {
        self.array_job_id.or(self.het_job_id)
    }
}

/// What the environment says, but may have inherited from a job that submitted this one.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unconfirmed {
    pub array_job_id: Option<u32>,
    pub array_task_id: Option<u32>,
    pub restart_count: Option<u32>,
}

/// What the job's environment says that it asked for. It may have inherited any of it.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// `--mem`
    pub mem_per_node_bytes: Option<u64>,
    /// `--mem-per-cpu`
    pub mem_per_cpu_bytes: Option<u64>,
    /// `--mem-per-gpu`
    pub mem_per_gpu_bytes: Option<u64>,
    /// The job's CPUs and GPUs on this node.
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
}

/// The settings in `slurm.conf` and `cgroup.conf` that bear on the job's request.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    /// `AllowedRAMSpace`, where it is not 100.
    pub allowed_ram_percent: Option<f64>,
    /// `MaxMemPerCPU`
    pub max_mem_per_cpu_bytes: Option<u64>,
    /// The node's `RealMemory` less its `MemSpecLimit`, or `MaxMemPerNode` if that is less.
    pub max_mem_bytes: Option<u64>,
}

/// Stands in place of `slurm` for the command of an `oomtrace run`.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub task: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct User {
    /// The job's owner, or outside a job the process's own user.
    pub id: Text,
}

impl From<u32> for User {
    fn from(uid: u32) -> Self {
        Self { id: uid.to_string().into() }
    }
}

/// The victim, or the process that ended. In `task_end`, the process that the task began with.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// Never a thread id, except from a kernel log, which prints nothing else.
    pub pid: u32,
    pub name: Text,
    pub executable: Option<Text>,
    /// The start of the command line. It can hold secrets, so the stream has it only on request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<Text>,
    /// Those of its variables that can hold a memory setting, as `NAME=value`. They go with `args`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_vars: Vec<Text>,
    pub parent: Option<Parent>,
    /// The MPI rank that its environment claims.
    pub rank: Option<u32>,
    /// The victim's memory cgroup.
    pub cgroup: Option<Text>,
    pub exit_code: Option<u8>,
    /// True if it exited by itself after Slurm had sent it SIGTERM.
    pub caught_sigterm: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parent {
    pub pid: u32,
    pub name: Text,
}

/// A death by signal.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub signal: u8,
    pub sender: Option<Sender>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sender {
    pub kind: SenderKind,
    pub pid: Option<u32>,
    pub name: Option<Text>,
    pub user: Option<User>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SenderKind {
    /// The kernel, for memory. There is an `oom_kill` event for this process.
    OomKiller,
    /// The kernel, for another reason, such as a fault or a CPU time limit.
    Kernel,
    /// A process. `slurmstepd` sends the signals of `scancel`, time limits and `OverMemoryKill`.
    Process,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}
