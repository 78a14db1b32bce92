//! The public format: one JSON object a line, in the envelope of the Elastic Common Schema.
//!
//! Sizes are whole bytes. What is unknown is left out. Doc comments here become the descriptions
//! in the published JSON Schema.

mod finding;
mod fit;
mod identity;
mod job_ref;
mod memory;
mod mention;
mod newer;
mod oom;

mod outlook;
mod size;
mod subject;
mod text;

pub use finding::{Finding, Status};
pub use fit::{MAX_LINE_BYTES, MAX_ROWS};
pub(crate) use identity::agree;
pub use identity::{JobIdentity, JobKind};
use jiff::Timestamp;
pub(crate) use job_ref::is_numbered;
pub use job_ref::{JobRef, Part, is_step, number};
pub use memory::{Command, Kinds, Memory, Omitted, Point, Slowdown, SlowdownCause};
pub use mention::{Mention, MentionKind};
pub use newer::Newer;
pub use oom::{
    Cause, CommandTotal, Holder, Level, Mount, Oom, ProcessRow, StepRow, TaskRow, Trigger,
};
pub use outlook::{Advice, Block, Earlier, Growth, Outlook};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
pub use size::{GIB, KIB, MIB, Size, TIB};
pub use subject::{
    Exit, Parent, Process, Request, Run, Sender, SenderKind, Site, Slurm, Unconfirmed, User,
};
pub use text::Text;

/// The version of this format. Fields and kinds may be added within a version.
pub const SCHEMA: u32 = 1;

/// Something that happened to a process, task, step or job, or to the tracer.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// When it happened, in UTC.
    #[serde(rename = "@timestamp")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub timestamp: Timestamp,
    /// One readable line.
    pub message: Text,
    pub event: Meta,
    pub host: Host,
    pub slurm: Option<Slurm>,
    pub run: Option<Run>,
    pub user: Option<User>,
    pub process: Option<Process>,
    pub exit: Option<Exit>,
    /// Of the event's own subject: the process, task, step or job.
    pub memory: Option<Memory>,
    pub oom: Option<Oom>,
    pub slowdown: Option<Slowdown>,
    /// Of the job on this node, in a kill, in its summary and in `growth`.
    pub growth: Option<Growth>,
    /// In the snapshot of a job that lost a process: for how long all its processes have been idle.
    pub idle_seconds: Option<u64>,
    pub advice: Option<Advice>,
    /// What ran in the task, largest first. A step has them if its processes were in no task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    pub commands_omitted: Option<Omitted>,
    /// How many processes of the task, step or job were killed for memory.
    pub oom_kills: Option<u64>,
    /// In the summary of a job: how many of its `process_exit` and `near_limit` events were not
    /// written, so as to bound its rate of lines. Left out if all were.
    pub events_omitted: Option<u64>,
    pub lost: Option<Lost>,
    /// In `tracer_start`: what cannot be attributed or measured on this node, and the remedy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Text>,
    pub agent: Agent,
    pub ecs: Ecs,
    pub oomtrace: Oomtrace,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Meta {
    pub action: Action,
    /// A gapless count from 1 within `agent.ephemeral_id`, before any filter.
    pub sequence: u64,
    /// When the subject began, if that was seen. In `events_lost`, when the gap began.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start: Option<Timestamp>,
    /// When the subject, or the gap, ended.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub end: Option<Timestamp>,
}

/// The kind of event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Every probe is attached.
    TracerStart,
    /// The kernel killed this process for memory.
    OomKill,
    /// Used memory passed a set share of the subject's own limit, for the first time.
    NearLimit,
    /// A job is losing time to its limit, although nothing died.
    Slowdown,
    /// A job is growing steadily, and at that rate will soon reach its limit.
    Growth,
    ProcessExit,
    TaskEnd,
    StepEnd,
    /// One life of the job's cgroup on one node has ended.
    JobEnd,
    EventsLost,
    TracerStop,
    /// A running task, step or job, on request.
    #[default]
    Snapshot,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    /// Empty for a kill from a kernel log that names no host.
    pub name: Text,
    /// The node's whole memory.
    pub memory_bytes: Option<u64>,
}

/// What was dropped since the last `events_lost`. If the event has a `slurm` or a `user`, the loss
/// concerns only that job or that user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lost {
    /// Records and events other than kills.
    pub records: u64,
    pub kills: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    /// This run of the tracer. With `event.sequence` it identifies an event.
    pub ephemeral_id: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ecs {
    pub version: Text,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Oomtrace {
    pub schema: u32,
    /// False if the tracer began after the subject did, or lost records during its life.
    pub complete: Option<bool>,
    /// Set on a kill that the probes did not see.
    pub source: Option<Source>,
    /// Set if a kernel log gave no date with a year and a zone. It holds the log's own stamp, such
    /// as `Jan  2 03:04:05` or `12.500 s after boot`, or is empty if there was none. Show it in
    /// place of `@timestamp`, which is then that stamp in the reader's zone if it has a year, and
    /// otherwise the start of 1970.
    pub log_stamp: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    KernelLog,
    #[serde(untagged)]
    #[schemars(skip)]
    Newer(Newer),
}

impl Event {
    /// An event that a stamper has yet to put in its envelope.
    pub fn new(action: Action, timestamp: Timestamp) -> Self {
        Self { timestamp, event: Meta { action, ..Meta::default() }, ..Self::default() }
    }

    pub fn action(&self) -> Action {
        self.event.action
    }

    /// Whether it tells when a tracer was watching.
    pub fn is_about_tracer(&self) -> bool {
        matches!(self.action(), Action::TracerStart | Action::TracerStop | Action::EventsLost)
    }

    pub fn job_id(&self) -> Option<u32> {
        self.slurm.as_ref()?.job_id
    }

    pub fn step(&self) -> Option<&Text> {
        self.slurm.as_ref()?.step.as_ref()
    }

    pub fn is_in_step(&self, name: &str) -> bool {
        self.step().is_some_and(|step| &**step == name)
    }

    /// Whether it is in a numbered step, and not in the batch, extern or interactive one.
    pub fn is_launched_by_srun(&self) -> bool {
        self.step().is_some_and(|step| is_numbered(step))
    }

    /// The task within a Slurm step or within an `oomtrace run`.
    pub fn task(&self) -> Option<u32> {
        self.slurm.as_ref().and_then(|slurm| slurm.task).or(self.run.and_then(|run| run.task))
    }

    /// The id of the array or heterogeneous job that its job is, or may be, part of.
    pub fn family(&self) -> Option<u32> {
        let slurm = self.slurm.as_ref()?;
        slurm.family().or_else(|| slurm.unconfirmed?.array_job_id)
    }

    /// Whether it is about a Slurm job or an `oomtrace run`.
    pub fn in_a_job(&self) -> bool {
        self.slurm.is_some() || self.run.is_some()
    }

    /// How often the job had been requeued.
    pub fn restarts(&self) -> u32 {
        self.slurm.as_ref().and_then(|slurm| slurm.restart_count).unwrap_or(0)
    }

    /// Empty where a kernel log names no host.
    pub fn node_name(&self) -> &str {
        self.slurm.as_ref().and_then(|slurm| slurm.node.as_ref()).unwrap_or(&self.host.name)
    }

    /// The number by which the job's owner knows the task.
    pub fn rank(&self) -> Option<u32> {
        self.slurm.as_ref().and_then(|slurm| slurm.rank).or(self.task())
    }

    pub fn used(&self) -> Option<u64> {
        self.memory.as_ref()?.used_bytes
    }

    pub fn peak(&self) -> Option<u64> {
        self.memory.as_ref()?.peak_bytes
    }

    pub fn limit(&self) -> Option<u64> {
        self.memory.as_ref()?.limit_bytes
    }

    pub fn cause(&self) -> Option<Cause> {
        self.oom.as_ref()?.cause
    }

    /// Empty if the event is about no process.
    pub fn process_name(&self) -> Text {
        self.process.as_ref().map(|process| process.name.clone()).unwrap_or_default()
    }

    /// Who sent the signal that the process died of.
    pub fn sender(&self) -> Option<&Sender> {
        self.exit.as_ref()?.sender.as_ref()
    }

    /// When the subject began, or failing that when it was heard of.
    pub fn start(&self) -> Timestamp {
        self.event.start.unwrap_or(self.timestamp)
    }

    pub fn uid(&self) -> Option<u32> {
        self.user.as_ref()?.id.parse().ok()
    }
}
