//! What the same user's other jobs of the same name say about a kill.

use super::need::Need;
use crate::{
    analysis::{aftermath::Failures, attempt::Tier, full::Full, job::jobs},
    event::{Action, Earlier, Event, JobIdentity},
};

/// Slurm gives these names to jobs that have none, so they say nothing of what a job runs.
const UNNAMED: [&str; 5] = ["wrap", "sbatch", "bash", "sh", "interactive"];

/// Fills in `oom.earlier` of each kill from the events of other jobs.
pub fn note_earlier(events: &mut [Event], others: &[Event]) {
    let other_kills: Vec<_> = others.iter().filter(|it| it.action() == Action::OomKill).collect();
    let other_jobs = jobs(others);
    for kill in events.iter_mut().filter(|event| Full::of(event) == Some(Full::Job)) {
        let (Some(job), Some(victim)) = (JobIdentity::of(kill), &kill.process) else { continue };
        let is_like = |other: &JobIdentity| other.has_origin_of(&job) && other.name() == job.name();
        let limit = |kill: &Event| kill.oom.as_ref()?.limit_bytes;

        let same_line = other_kills.iter().filter(|other| {
            let is_same = other
                .process
                .as_ref()
                .is_some_and(|it| !it.args.is_empty() && it.args == victim.args);
            let is_another_run = (other.job_id(), other.restarts())
                != (kill.job_id(), kill.restarts())
                && (other.family().is_none() || other.family() != kill.family());
            is_same
                && is_another_run
                && other.timestamp < kill.timestamp
                && Full::of(other) == Some(Full::Job)
                && JobIdentity::of(other).is_some_and(|it| is_like(&it))
        });
        let killed_at_bytes = same_line.filter_map(|other| limit(other)).max();

        let is_named = job.name().is_some_and(|name| !UNNAMED.contains(&&**name));
        let runs = other_jobs.iter().map(|other| other.last()).filter(|run| {
            let ran_it =
                || run.events().flat_map(|it| &it.commands).any(|it| it.name == victim.name);
            is_named
                && is_like(&run.identity)
                && run.has_ended()
                && run.kill_count() == 0
                && ran_it()
                && !Failures::ended_early(run)
        });
        let needs = runs.filter_map(|run| {
            let summaries =
                run.fullest().events.iter().copied().filter(|it| Tier::of(it).is_some());
            Some((run.start, run.identity.id()?, Need::of(summaries)?.total()))
        });
        let run = needs.filter(|it| Some(it.2) > limit(kill)).max();
        let earlier = Earlier {
            killed_at_bytes,
            job_id: run.map(|it| it.1),
            needed_bytes: run.map(|it| it.2),
        };
        if let Some(oom) = kill.oom.as_mut().filter(|_| earlier != Earlier::default()) {
            oom.earlier = Some(earlier);
        }
    }
}
