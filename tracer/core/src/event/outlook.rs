//! What shows how much more memory a job was going to take, and the advice that follows from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Text;

/// What the processes under the full limit were about to take.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    /// Of the process that had the most left to fill.
    pub block: Option<Block>,
    /// How many processes were filling a block, and what all of them had left to fill.
    pub filling: u64,
    pub untouched_bytes: u64,
    /// How many siblings of the largest process were still growing, and how far they were behind it.
    pub behind: u64,
    pub behind_bytes: u64,
}

/// Memory that a process had mapped at once, and was touching page by page.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    pub pid: u32,
    pub bytes: u64,
    pub filled_bytes: u64,
    /// It was filled as the program computed, and not in one sweep.
    pub gradual: bool,
}

/// A steady rise of the lowest level that the job's used memory returns to.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    pub bytes_per_second: u64,
    /// For how long that rate was seen.
    pub seconds: u64,
    /// When it would reach its limit at that rate.
    pub seconds_left: Option<u64>,
}

/// What the same user's other jobs of the same name and command show.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Earlier {
    /// The largest limit at which the same command line was killed before.
    pub killed_at_bytes: Option<u64>,
    /// The latest job that ran to its end and needed more than this one's limit, and its need.
    pub job_id: Option<u32>,
    pub needed_bytes: Option<u64>,
}

/// What to change. `explain --json` and `report --json` add it to one event.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    /// The option to submit the job with, such as `--mem=450M`. Left out where there is none.
    pub option: Option<Text>,
    /// What the option rests on: `peak`, `slowdown`, `in_sight`, `growth`, `earlier_run`,
    /// `setting` or `multiple`.
    pub basis: Option<Text>,
    /// All of the advice, as people read it.
    pub text: Text,
}
