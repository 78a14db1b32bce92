//! Settles what a job's environment claims, by what Slurm itself says of the job.

use std::collections::{BTreeSet, HashMap};

use crate::event::{Event, JobRef, Part, Unconfirmed};

/// One job, as the controller or the accounts have it.
#[derive(Clone, Debug, PartialEq)]
pub struct SlurmRecord {
    pub job_id: u32,
    pub owner: u32,
    /// The id that people know it by, such as `123_7`.
    pub known_as: JobRef,
    pub restarts: Option<u32>,
}

/// The ids of the jobs whose unconfirmed claims bear on the answer about `asked`.
pub fn open(events: &[Event], asked: &JobRef) -> BTreeSet<u32> {
    let open = events.iter().filter_map(|event| {
        let slurm = event.slurm.as_ref()?;
        let may_be_requeued = slurm.unconfirmed?.restart_count.is_some() && asked.names(slurm);
        slurm.job_id.filter(|_| may_be_requeued || asked.is_claimed_by(slurm))
    });
    open.collect()
}

/// Confirms the claims that the records bear out, and drops those that they refute.
pub fn settle(events: &mut [Event], records: &[SlurmRecord]) {
    let records: HashMap<_, _> = records.iter().map(|it| ((it.job_id, it.owner), it)).collect();
    for event in events {
        let record = event.job_id().zip(event.uid()).and_then(|job| records.get(&job));
        let (Some(record), Some(slurm)) = (record, &mut event.slurm) else { continue };
        let Some(claims) = slurm.unconfirmed else { continue };
        let element = claims.array_job_id.zip(claims.array_task_id.map(Part::ArrayElement));
        if element.is_some() && element == record.known_as.part.map(|it| (record.known_as.id, it)) {
            (slurm.array_job_id, slurm.array_task_id) = (claims.array_job_id, claims.array_task_id);
        }
        // Slurm says how often the job has been requeued by now, which rules out any higher count.
        let restart_count =
            claims.restart_count.filter(|&n| record.restarts.is_none_or(|it| it >= n));
        slurm.unconfirmed = Some(Unconfirmed { restart_count, ..Unconfirmed::default() });
        slurm.drop_settled_claims();
    }
}
