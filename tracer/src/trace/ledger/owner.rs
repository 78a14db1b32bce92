//! Finds a job's owner where its path does not say, as on cgroup v2.
//!
//! It is the user as whom `slurmstepd` launches the job's tasks. Root runs Slurm's own programs in
//! every job, and those of its plugins even in a task. A job of root's can run programs as anyone.

use std::collections::HashMap;

use tracer_common::record::{Resident, Started};

use super::tree::Tree;
use crate::{host::slurm::path::Role, trace::probe::record::until_nul};

impl Tree {
    /// Takes the first program of a cgroup.
    pub fn note_launch(&mut self, &Started { key, uid, exec_id, .. }: &Started) {
        let is_task = self.cgroups.get(&key).is_some_and(|cgroup| cgroup.place.task.is_some());
        let is_step = |role| matches!(role, Role::Step | Role::Job | Role::Run);
        let step = self.upward(key).find(|(_, it)| is_step(it.place.role)).map(|(key, _)| key);
        let Some(step) = step.and_then(|step| self.cgroups.get_mut(&step)) else { return };
        let descends_from_root = step.root_exec_id.is_some_and(|root| exec_id > root);
        if uid == 0 && !descends_from_root {
            step.root_exec_id = Some(exec_id);
        }
        let Some(job) = self.job_mut(key).filter(|job| !job.is_owner_certain) else { return };
        if !descends_from_root && (uid != 0 || is_task) {
            (job.identity.owner, job.is_owner_certain) = (Some(uid), uid != 0);
        }
    }

    /// For jobs that were launched unseen: the user of the oldest process in a task, or failing
    /// that of the oldest that is not root's.
    pub fn note_running<'a>(&mut self, processes: impl Iterator<Item = &'a Resident>) {
        let mut oldest = HashMap::new();
        for Resident { who, .. } in processes.filter(|it| until_nul(&it.who.name) != b"slurmstepd")
        {
            let Some(cgroup) = self.cgroups.get(&who.key) else { continue };
            let rank = (cgroup.place.task.is_none(), who.start, who.uid);
            if cgroup.made.is_none() && (cgroup.place.task.is_some() || who.uid != 0) {
                let best = oldest.entry(cgroup.job).or_insert(rank);
                *best = rank.min(*best);
            }
        }
        for (job, (.., uid)) in oldest {
            if let Some(job) = self.job_mut(job).filter(|job| !job.is_owner_certain) {
                (job.identity.owner, job.is_owner_certain) = (Some(uid), true);
            }
        }
    }
}
