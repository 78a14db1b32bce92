//! Remembers which kills each running job has yet to be told of by its epilog.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use oomtrace_core::event::{Action, Cause, Event, Level, Text};

use crate::daemon::protocol::Step;

/// A job chooses the names of its processes, and so could make any number of groups.
const GROUPS_A_JOB: usize = 256;

/// Kills that are alike in all of this are told once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    step: Option<Text>,
    name: Text,
    level: Option<Level>,
    cause: Option<Cause>,
}

impl Likeness {
    fn of(event: &Event) -> Option<Self> {
        let (victim, oom) = (event.process.as_ref()?, event.oom.as_ref()?);
        // The epilog offers itself to the OOM killer, and its death is no loss to the job.
        let is_epilog =
            event.task().is_none() && matches!(&*victim.name, "oomtrace" | "task-epilog");
        let (step, name) = (event.step().cloned(), victim.name.clone());
        (!is_epilog).then_some(Self { step, name, level: oom.level, cause: oom.cause })
    }

    /// The batch step ends last, and the extern step has no epilog.
    fn is_for(&self, step: &str) -> bool {
        step == "batch" || self.step.as_deref().is_none_or(|own| own == step || own == "extern")
    }
}

struct Job {
    uid: u32,
    sluid: Option<Text>,
    /// Kills from before this belong to an earlier life of the job.
    since: Timestamp,
    told: HashMap<Likeness, bool>,
}

/// Groups of kills that one epilog is about to tell.
#[derive(Clone)]
pub struct Claim {
    pub job_id: u32,
    since: Timestamp,
    groups: Vec<Likeness>,
}

impl Claim {
    pub fn covers(&self, event: &Event) -> bool {
        event.job_id() == Some(self.job_id)
            && event.timestamp >= self.since
            && Likeness::of(event).is_some_and(|likeness| self.groups.contains(&likeness))
    }
}

pub struct Notices {
    /// Holds an empty file for each job with something to tell, which the wrapper can test for
    /// without starting a program.
    flags: PathBuf,
    jobs: HashMap<u32, Job>,
}

impl Notices {
    pub fn new(flags: PathBuf) -> Result<Self> {
        _ = fs::remove_dir_all(&flags);
        fs::create_dir(&flags)
            .and_then(|()| fs::set_permissions(&flags, Permissions::from_mode(0o711)))
            .with_context(|| format!("cannot make {}", flags.display()))?;
        Ok(Self { flags, jobs: HashMap::new() })
    }

    pub fn note(&mut self, event: &Event) {
        let Some(id) = event.job_id() else { return };
        if event.action() == Action::JobEnd && self.jobs.remove(&id).is_some() {
            self.flag(id);
        } else if let Some((likeness, uid)) = Likeness::of(event).zip(event.uid()) {
            let sluid = event.slurm.as_ref().and_then(|slurm| slurm.sluid.clone());
            let job = Job { uid, sluid, since: event.timestamp, told: HashMap::new() };
            let job = self.jobs.entry(id).or_insert(job);
            job.since = job.since.min(event.timestamp);
            if job.told.len() >= GROUPS_A_JOB {
                job.told.retain(|_, told| !*told);
            }
            if job.told.len() < GROUPS_A_JOB && !job.told.contains_key(&likeness) {
                job.told.insert(likeness, false);
                self.flag(id);
            }
        }
    }

    /// Counts as told what it returns, so that no two epilogs tell the same.
    pub fn claim(&mut self, uid: u32, asker: &Step) -> Option<Claim> {
        let (&job_id, job) = self.jobs.iter_mut().find(|(id, job)| {
            job.uid == uid
                && (asker.job_id == Some(**id)
                    || (asker.sluid.is_some() && asker.sluid == job.sluid))
        })?;
        let mut claim = Claim { job_id, since: job.since, groups: Vec::new() };
        for (likeness, told) in &mut job.told {
            if !*told && likeness.is_for(&asker.step) {
                *told = true;
                claim.groups.push(likeness.clone());
            }
        }
        self.flag(job_id);
        (!claim.groups.is_empty()).then_some(claim)
    }

    /// For a claim whose text did not reach its epilog.
    pub fn give_back(&mut self, claim: Claim) {
        if let Some(job) = self.jobs.get_mut(&claim.job_id) {
            job.told.extend(claim.groups.into_iter().map(|likeness| (likeness, false)));
            self.flag(claim.job_id);
        }
    }

    /// The folder is in memory, so this does not block. Without the flag, the wrapper still has
    /// the kernel's counters.
    fn flag(&self, id: u32) {
        let path = self.flags.join(id.to_string());
        let is_due = self.jobs.get(&id).is_some_and(|job| job.told.values().any(|told| !told));
        _ = if is_due { File::create(path).map(drop) } else { fs::remove_file(path) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::{event, kill};

    fn step(step: &str) -> Step {
        Step { job_id: Some(7), sluid: None, step: step.into() }
    }

    fn after_a_kill() -> (Notices, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let mut notices = Notices::new(dir.path().join("untold")).unwrap();
        notices.note(&kill(7, 1000, 1));
        (notices, dir)
    }

    #[test]
    fn like_kills_are_told_once_and_only_to_their_own_user_and_step() {
        let (mut notices, dir) = after_a_kill();
        assert!(
            notices.claim(1001, &step("0")).is_none() && notices.claim(1000, &step("1")).is_none()
        );
        assert!(dir.path().join("untold/7").exists());
        assert!(notices.claim(1000, &step("0")).unwrap().covers(&kill(7, 1000, 1)));
        notices.note(&kill(7, 1000, 2));
        assert!(notices.claim(1000, &step("0")).is_none());
        assert!(!dir.path().join("untold/7").exists());
    }

    #[test]
    fn the_batch_step_tells_what_another_step_failed_to() {
        let (mut notices, _dir) = after_a_kill();
        let claim = notices.claim(1000, &step("0")).unwrap();
        notices.give_back(claim);
        assert!(notices.claim(1000, &step("batch")).is_some());
    }

    #[test]
    fn a_requeued_job_is_told_only_of_its_new_kills() {
        let (mut notices, _dir) = after_a_kill();
        notices.note(&event(Action::JobEnd, 7, 1000, 2));
        notices.note(&kill(7, 1000, 3));
        let claim = notices.claim(1000, &step("0")).unwrap();
        assert!(claim.covers(&kill(7, 1000, 3)) && !claim.covers(&kill(7, 1000, 1)));
    }
}
