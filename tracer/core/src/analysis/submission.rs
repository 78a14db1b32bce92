//! Groups jobs by the `sbatch` or `srun` that asked for them: an array is one submission.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::job::Job;
use crate::event::{JobIdentity, JobRef, agree};

pub struct Submission<'a> {
    /// In the order in which they began, and never empty.
    pub jobs: Vec<Job<'a>>,
    /// The id of the array or heterogeneous job, or else of the one job.
    id: Option<u32>,
    /// The job id of each element or component, by its index.
    parts: HashMap<u32, Option<u32>>,
    job_ids: HashSet<Option<u32>>,
}

/// In the order in which they began.
pub fn submissions(mut jobs: Vec<Job>) -> Vec<Submission> {
    jobs.sort_by_key(Job::start);
    let mut all: Vec<Submission> = Vec::new();
    for job in jobs {
        let identity = job.identity();
        let id = identity.slurm().and_then(|slurm| slurm.family()).or(identity.id());
        let latest = all.iter().rposition(|it| it.id == id && it.is_like(identity));
        let at = latest.filter(|&at| all[at].has_room_for(identity)).unwrap_or_else(|| {
            all.push(Submission {
                jobs: Vec::new(),
                id,
                parts: HashMap::new(),
                job_ids: HashSet::new(),
            });
            all.len() - 1
        });
        all[at].parts.extend(index(identity).map(|index| (index, identity.id())));
        all[at].job_ids.insert(identity.id());
        all[at].jobs.push(job);
    }
    let inherited: Vec<_> = all.iter().map(|it| all.iter().any(|from| it.inherits(from))).collect();
    all.into_iter()
        .zip(inherited)
        .filter_map(|(it, inherited)| (!inherited).then_some(it))
        .collect()
}

fn index(job: &JobIdentity) -> Option<u32> {
    job.slurm().and_then(|slurm| slurm.array_task_id.or(slurm.het_offset))
}

impl Submission<'_> {
    pub fn identity(&self) -> &JobIdentity {
        self.jobs[0].identity()
    }

    pub fn start(&self) -> Timestamp {
        self.jobs[0].start()
    }

    pub fn answers_to(&self, asked: &JobRef) -> bool {
        self.jobs.iter().filter_map(|job| job.identity().slurm()).any(|slurm| asked.names(slurm))
    }

    /// Whether a cgroup had this number, and not only an environment.
    pub fn has_job(&self, id: u32) -> bool {
        self.job_ids.contains(&Some(id))
    }

    pub fn has_element(&self, index: u32) -> bool {
        self.parts.contains_key(&index)
    }

    /// An array's elements share a name. A heterogeneous job's components need not.
    fn is_like(&self, job: &JobIdentity) -> bool {
        let is_component = job.slurm().is_some_and(|slurm| slurm.het_job_id.is_some());
        self.identity().has_origin_of(job)
            && (is_component || agree(self.identity().name(), job.name()))
    }

    fn has_room_for(&self, job: &JobIdentity) -> bool {
        // A job whose environment was seen, and names no index, stands alone.
        let may_be_a_part = |job: &JobIdentity| index(job).is_some() || job.name().is_none();
        may_be_a_part(self.identity())
            && may_be_a_part(job)
            && !self.job_ids.contains(&job.id())
            && index(job).is_none_or(|index| !self.has_element(index))
    }

    /// Whether its jobs were submitted by that array's elements, and only repeat their variables.
    /// Such a job has a higher id than the element whose index it claims.
    fn inherits(&self, array: &Self) -> bool {
        let rivals =
            || self.parts.iter().filter_map(|(index, id)| Some((array.parts.get(index)?, id)));
        self.id == array.id
            && !self.job_ids.contains(&self.id)
            && self.identity().has_origin_of(array.identity())
            && self.start() > array.start()
            && rivals().next().is_some()
            && rivals().all(|(element, ours)| element < ours)
    }
}
