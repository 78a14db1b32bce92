//! What is kept of a job's large processes, since at a kill their memory is out of reach.

use std::collections::{HashMap, VecDeque};

use oomtrace_core::event::Text;
use tracer_common::record::{Image, Who};

/// For each job. No exit is reported for most processes, so the oldest entries make room.
const MOST_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub struct Detail {
    /// When it was noted, which must be after its process began.
    time: u64,
    /// The MPI rank that it claims.
    pub rank: Option<u32>,
    pub variables: Vec<Text>,
    /// The start of its arguments, and the length of all of them.
    pub args: (Vec<u8>, u64),
}

#[derive(Debug, Default)]
pub struct Details {
    by_pid: HashMap<u32, Detail>,
    oldest_first: VecDeque<u32>,
    bytes: usize,
}

impl Detail {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.args.0.len()
            + self.variables.iter().map(|it| it.len()).sum::<usize>()
    }
}

impl Details {
    pub fn note(&mut self, time: u64, pid: u32, change: impl FnOnce(&mut Detail)) {
        let old = self.by_pid.remove(&pid).inspect(|old| self.bytes -= old.bytes());
        self.oldest_first.extend(old.is_none().then_some(pid));
        let mut detail = Detail { time, ..old.unwrap_or_default() };
        change(&mut detail);
        self.bytes += detail.bytes();
        self.by_pid.insert(pid, detail);
        while self.bytes > MOST_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.by_pid.remove(&oldest).map_or(0, |old| old.bytes());
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub fn of(&self, who: &Who) -> Option<&Detail> {
        self.by_pid.get(&who.pid).filter(|detail| detail.time >= who.start)
    }
}

/// A victim's arguments: the longer copy, if it is of the program that the victim ran.
pub fn args(image: &Image, detail: Option<&Detail>) -> Vec<Text> {
    let short = &image.args[..image.args.len().min(image.args_len as usize)];
    let long = detail
        .map(|it| &it.args)
        .filter(|(bytes, len)| *len == image.args_len && bytes.starts_with(short));
    let bytes = long.map_or(short, |(bytes, _)| bytes);
    // A process that sets its own title pads it with NULs.
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let mut args: Vec<Text> =
        bytes[..end].split(|&byte| byte == 0).filter(|_| end > 0).map(Text::from).collect();
    if image.args_len as usize > bytes.len() && end + 1 >= bytes.len() {
        args.push("…".into());
    }
    args
}
