//! Events for the daemon's unit tests.

use jiff::{SignedDuration, Timestamp};
use oomtrace_core::event::{Action, Event, GIB, Oom, Process, Slurm};

use super::store::Bounds;

pub const DAY: i64 = 86_400;

pub const BOUNDS: Bounds = Bounds {
    bytes: GIB,
    routine_age: SignedDuration::from_secs(30 * DAY),
    kill_age: SignedDuration::from_secs(180 * DAY),
};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

pub fn event(action: Action, job: u32, uid: u32, second: i64) -> Event {
    let slurm = Slurm { job_id: Some(job), step: Some("0".into()), ..Slurm::default() };
    Event { slurm: Some(slurm), user: Some(uid.into()), ..Event::new(action, at(second)) }
}

pub fn kill(job: u32, uid: u32, second: i64) -> Event {
    let process = Some(Process { pid: 42, name: "python".into(), ..Process::default() });
    Event { process, oom: Some(Oom::default()), ..event(Action::OomKill, job, uid, second) }
}
