//! What Slurm said of a job, in its output or in a message that somebody pasted.

use super::{JobRef, Text};

/// One thing that the text says, however often it says it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    pub kind: MentionKind,
    pub job: Option<JobRef>,
    /// One name, or from `srun` a list such as `node[1-4]`.
    pub node: Option<Text>,
    /// For `OomKill` the kills that Slurm counted, and otherwise how often it was said.
    pub count: u64,
}

/// What was said, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MentionKind {
    /// `Detected 1 oom_kill event in StepId=123.0`
    OomKill,
    /// `Job 123 exceeded memory limit`: Slurm's own `OverMemoryKill`, in which the kernel had no part.
    OverMemoryKill,
    /// `task 0: Out Of Memory`, which need not name the victim, or the state `OUT_OF_MEMORY`.
    OutOfMemory,
    /// `Exceeded step memory limit at some point`, which cache alone can cause.
    ExceededAtSomePoint,
    /// `CANCELLED AT … DUE TO TIME LIMIT`
    TimeLimit,
    /// A SIGKILL from anyone, as `srun`, a shell or `seff` reports it.
    Killed,
    /// `CANCELLED AT …` for any other reason.
    Cancelled,
    /// A job or step of which nothing else is said, as in `Terminating StepId=123.0`.
    Named,
}
