//! Picks the job that was meant from among those that have had its id.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::{
    attempt::Attempt,
    job::{Job, jobs},
    submission::{Submission, submissions},
};
use crate::event::{Event, JobIdentity, JobRef, Text, agree};

/// What tells apart the jobs that have had one id. Of those that are left, the latest is meant.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub cluster: Option<Text>,
    pub owner: Option<u32>,
    /// The job had begun by this time.
    pub begun_by: Option<Timestamp>,
    pub reach: Reach,
}

/// How much an id takes in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reach {
    /// The whole array or heterogeneous job, if it is the id of one.
    #[default]
    Submission,
    /// Not the rest of an array. In Slurm's messages an id is that of one element.
    Job,
    /// The attempt from which the caller asks. It began at `start_time`, and `is_running` if the
    /// caller is in its cgroup.
    OwnAttempt { start_time: Option<Timestamp>, is_running: bool },
}

/// What is on record of the job that was asked about.
#[derive(Clone, Debug)]
pub struct Selection {
    pub asked: JobRef,
    pub(crate) reach: Reach,
    pub(crate) identity: Option<JobIdentity>,
    /// The job's events and the tracer's own, each once and in order of time.
    pub events: Vec<Event>,
    /// The other jobs that have had its id, the latest first.
    pub(crate) namesakes: Vec<Namesake>,
    /// The ids of jobs that may be elements of the array, with how many kills each had.
    pub(crate) possible_elements: Vec<(u32, u64)>,
    /// Files that may tell more of the job, and could not be read whole.
    pub unread: Vec<Text>,
}

#[derive(Clone, Debug)]
pub(crate) struct Namesake {
    pub identity: JobIdentity,
    pub start: Timestamp,
    pub nodes: BTreeSet<String>,
    pub kills: u64,
}

impl Selection {
    /// `events` may repeat, and may be of any jobs.
    pub fn of(asked: &JobRef, filter: &Filter, mut events: Vec<Event>) -> Self {
        once(&mut events);
        let all = submissions(jobs(&events));
        let (mut named, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.answers_to(asked));
        let chosen = choose(&named, asked, filter).map(|at| named.remove(at));

        let mut kept: Vec<_> = events.iter().filter(|it| it.is_about_tracer()).cloned().collect();
        let attempts =
            chosen.iter().flat_map(|it| &it.jobs).flat_map(|job| meant(job, asked, filter.reach));
        kept.extend(attempts.flat_map(relabelled));
        kept.sort_by_key(|event| event.timestamp);
        let mut selection = Self {
            asked: asked.clone(),
            reach: filter.reach,
            identity: chosen.as_ref().map(|it| it.identity().clone()),
            events: kept,
            namesakes: Vec::new(),
            possible_elements: Vec::new(),
            unread: Vec::new(),
        };
        if !matches!(filter.reach, Reach::OwnAttempt { .. }) {
            selection.namesakes = named.iter().rev().map(Namesake::of).collect();
        }
        if filter.reach == Reach::Submission {
            let others =
                others.iter().flat_map(|it| &it.jobs).filter(|job| filter.admits(job.identity()));
            selection.possible_elements = possible_elements(others, asked, chosen.as_ref());
        }
        selection
    }

    /// Whether it stands for a whole array, however few of its elements are on record.
    pub(crate) fn is_array(&self) -> bool {
        let array = self.identity.as_ref().and_then(|job| job.slurm()?.array_job_id);
        self.reach == Reach::Submission && self.asked.part.is_none() && array == Some(self.asked.id)
    }

    /// The user and the name by which like jobs are found, if the job lost a process.
    pub fn likeness(&self) -> Option<(u32, &Text)> {
        self.events.iter().find(|event| event.oom.is_some())?;
        self.identity.as_ref().and_then(|job| job.owner.zip(job.name()))
    }

    pub fn is_known(&self) -> bool {
        self.identity.is_some()
    }
}

impl Filter {
    /// For a list of kills, in which no job's start is known.
    pub fn admits_event(&self, event: &Event) -> bool {
        let cluster = event.slurm.as_ref().and_then(|slurm| slurm.cluster.as_ref());
        agree(self.cluster.as_ref(), cluster)
            && agree(self.owner, event.uid())
            && self.begun_by.is_none_or(|time| event.timestamp <= time)
    }

    /// Whether the job may be of the cluster and the owner that were asked for.
    fn admits(&self, job: &JobIdentity) -> bool {
        agree(self.cluster.as_ref(), job.cluster()) && agree(self.owner, job.owner)
    }
}

impl Namesake {
    fn of(submission: &Submission) -> Self {
        let events = submission.jobs.iter().flat_map(Job::events);
        Self {
            identity: submission.identity().clone(),
            start: submission.start(),
            nodes: events.map(|event| event.node_name().into()).collect(),
            kills: submission.jobs.iter().map(Job::kill_count).sum(),
        }
    }
}

/// Keeps each event once, and its first copy.
pub fn once(events: &mut Vec<Event>) {
    let mut seen = HashSet::new();
    events.retain(|event| seen.insert((event.agent.ephemeral_id.clone(), event.event.sequence)));
}

fn choose(named: &[Submission], asked: &JobRef, filter: &Filter) -> Option<usize> {
    let fits = |it: &Submission| {
        filter.admits(it.identity())
            && filter.begun_by.is_none_or(|time| it.start() <= time)
            && it.jobs.iter().any(|job| !meant(job, asked, filter.reach).is_empty())
    };
    // Any job can claim to be part of an array, so a user whose cgroup had the id comes first.
    let holders = named.iter().filter(|it| fits(it) && it.has_job(asked.id));
    let holders: HashSet<_> = holders.filter_map(|it| it.identity().owner).collect();
    let is_believed = |it: &Submission| {
        holders.is_empty() || it.identity().owner.is_none_or(|owner| holders.contains(&owner))
    };
    named.iter().rposition(|it| fits(it) && is_believed(it))
}

/// The attempts of the job that the id takes in.
fn meant<'j, 'a>(job: &'j Job<'a>, asked: &JobRef, reach: Reach) -> &'j [Attempt<'a>] {
    let Some(slurm) = job.identity().slurm().filter(|slurm| asked.names(slurm)) else { return &[] };
    let is_sibling =
        asked.part.is_none() && slurm.job_id != Some(asked.id) && slurm.array_job_id.is_some();
    match reach {
        Reach::Submission => &job.attempts,
        _ if is_sibling => &[],
        Reach::Job => &job.attempts,
        Reach::OwnAttempt { start_time, is_running } => {
            let is_own_job = slurm.job_id == Some(asked.id);
            let is_over = is_running && is_own_job && job.last().has_ended();
            let is_another = is_over || (is_own_job && !agree(start_time, slurm.start_time));
            if is_another { &[] } else { &job.attempts[job.attempts.len() - 1..] }
        }
    }
}

/// The attempt's events, each with all that is known of whose it is. Those from before a job's
/// first program, and those of its other nodes, know less.
fn relabelled<'s>(attempt: &'s Attempt) -> impl Iterator<Item = Event> + 's {
    attempt.events().cloned().map(|mut event| {
        event.user = attempt.identity.owner.map(Into::into).or(event.user);
        if let Some((slurm, job)) = event.slurm.as_mut().zip(attempt.identity.slurm()) {
            let cgroup_id = slurm.cgroup_id.clone();
            slurm.learn(job);
            slurm.cgroup_id = cgroup_id;
        }
        event
    })
}

/// Those whose claim on the array is neither confirmed, nor refuted by the element itself.
fn possible_elements<'j, 'a: 'j>(
    jobs: impl Iterator<Item = &'j Job<'a>>,
    asked: &JobRef,
    array: Option<&Submission>,
) -> Vec<(u32, u64)> {
    let possible = jobs.filter_map(|job| {
        let slurm = job.identity().slurm().filter(|slurm| asked.is_claimed_by(slurm))?;
        let index = slurm.unconfirmed?.array_task_id?;
        let fits = |array: &Submission| {
            array.identity().has_origin_of(job.identity()) && !array.has_element(index)
        };
        array.is_none_or(fits).then_some((slurm.job_id?, job.kill_count()))
    });
    possible.collect()
}
