//! Which job something belongs to.
//!
//! A job's number is not enough. Each cluster counts for itself, `slurmctld -c` starts the count
//! again, and a requeued job keeps its number.

use serde::{Deserialize, Serialize};

use super::{Event, Run, Slurm, Text, Unconfirmed};

/// All that is known of which job this is. More may be learned while it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobIdentity {
    pub kind: JobKind,
    pub owner: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobKind {
    /// With no step, task or rank.
    Slurm(Box<Slurm>),
    /// An `oomtrace run`.
    Run,
}

impl JobIdentity {
    /// None for an event that is about no job.
    pub fn of(event: &Event) -> Option<Self> {
        let job = |slurm: &Slurm| Slurm { step: None, task: None, rank: None, ..slurm.clone() };
        let slurm = event.slurm.as_ref().map(|slurm| JobKind::Slurm(job(slurm).into()));
        Some(Self { kind: slurm.or(event.run.map(|_| JobKind::Run))?, owner: event.uid() })
    }

    /// Makes the event one of this job, in that step and task.
    pub fn label(&self, event: &mut Event, step: Option<Text>, task: Option<u32>) {
        event.user = self.owner.map(Into::into);
        match &self.kind {
            JobKind::Slurm(job) => event.slurm = Some(Slurm { step, task, ..Slurm::clone(job) }),
            JobKind::Run => event.run = Some(Run { task }),
        }
    }

    pub fn slurm(&self) -> Option<&Slurm> {
        if let JobKind::Slurm(slurm) = &self.kind { Some(slurm) } else { None }
    }

    pub fn slurm_mut(&mut self) -> Option<&mut Slurm> {
        if let JobKind::Slurm(slurm) = &mut self.kind { Some(slurm) } else { None }
    }

    /// The number in the name of its cgroup.
    pub fn id(&self) -> Option<u32> {
        self.slurm()?.job_id
    }

    pub fn cluster(&self) -> Option<&Text> {
        self.slurm()?.cluster.as_ref()
    }

    pub fn name(&self) -> Option<&Text> {
        self.slurm()?.job_name.as_ref()
    }

    /// How often its environment says that it was requeued, whether that is confirmed or not.
    /// None if its environment was not seen.
    pub fn claimed_restarts(&self) -> Option<u32> {
        let slurm = self.slurm()?;
        let unconfirmed = slurm.unconfirmed.and_then(|claims| claims.restart_count);
        slurm.restart_count.or(unconfirmed).or(self.name().map(|_| 0))
    }

    /// Whether nothing shows the two to be of different clusters or owners.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        agree(self.owner, other.owner) && agree(self.cluster(), other.cluster())
    }

    /// Whether nothing but the owner shows the two to be different attempts, or different jobs.
    pub fn may_be_attempt(&self, other: &Self) -> bool {
        let (Some(a), Some(b)) = (self.slurm(), other.slurm()) else {
            return self.kind == other.kind;
        };
        agree(a.job_id, b.job_id)
            && agree(self.cluster(), other.cluster())
            && agree(a.sluid.as_ref(), b.sluid.as_ref())
            && agree(a.start_time, b.start_time)
            && agree(self.claimed_restarts(), other.claimed_restarts())
    }

    /// Fills in what is not yet known from another account of the same attempt.
    pub fn learn(&mut self, other: &Self) {
        self.owner = self.owner.or(other.owner);
        if let Some((job, other)) = self.slurm_mut().zip(other.slurm()) {
            job.learn(other);
        }
    }
}

impl Slurm {
    /// Fills in what is not yet known of the job. It never touches the place within the job.
    pub fn learn(&mut self, other: &Self) {
        macro_rules! fill {
            ($($field:ident),*) => {
                $(self.$field = self.$field.take().or_else(|| other.$field.clone());)*
            };
        }
        fill!(job_id, sluid, cgroup_id, job_name, cluster, start_time, restart_count, unconfirmed);
        fill!(array_job_id, array_task_id, het_job_id, het_offset, node_list, node_count, request);
        fill!(end_time, array_task_count, steps_set_memory, site);
        self.drop_settled_claims();
    }

    /// Takes out of `unconfirmed` what has been confirmed since.
    pub fn drop_settled_claims(&mut self) {
        let open = self.unconfirmed.map(|claims| Unconfirmed {
            array_job_id: claims.array_job_id.filter(|_| self.array_job_id.is_none()),
            array_task_id: claims.array_task_id.filter(|_| self.array_job_id.is_none()),
            restart_count: claims.restart_count.filter(|_| self.restart_count.is_none()),
        });
        self.unconfirmed = open.filter(|open| *open != Unconfirmed::default());
    }
}

/// Whether two values are equal, or one of them is unknown.
pub fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}
