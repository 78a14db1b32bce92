//! The request that fits a job that lost no process, judged by its peaks.

use std::collections::BTreeMap;

use super::{
    ask::{Room, Terms},
    need::Need,
};
use crate::{
    analysis::attempt::{Attempt, NodeRecord, Tier},
    event::{Action, Event, Text},
};

/// A job that its limit slowed shows no more of its need than a killed one does.
pub const SLOWED_TIMES: u64 = 3;

/// The judgement on the node that needs the largest request.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizing {
    pub need: Need,
    pub limit: Option<u64>,
    /// Set where the steps call for more than the job's own peak does.
    pub steps: Option<Steps>,
    pub fit: Fit,
    pub room: Room,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Steps {
    /// This step gets only its CPUs' share of the job's memory, and needs so much.
    Share(Text, Need),
    /// Steps that ran at once asked for this much themselves.
    Own(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The job lost time to its limit, so its peak understates its need.
    Slowed,
    /// The limit left less than the margin.
    Tight,
    Good,
    /// A quarter of the limit or more would go unused even with the margin.
    Loose,
}

impl Sizing {
    /// Whether the job's limit was enough, so that the request is no larger.
    pub fn had_enough(&self) -> bool {
        matches!(self.fit, Fit::Loose | Fit::Good)
    }

    pub fn of(attempts: &[&Attempt]) -> Option<Self> {
        let sizings = attempts
            .iter()
            .flat_map(|attempt| attempt.nodes.iter().filter_map(|node| Self::on(node, attempt)));
        sizings.max_by_key(|sizing| (sizing.room, sizing.need.total()))
    }

    fn on(node: &NodeRecord, attempt: &Attempt) -> Option<Self> {
        let summaries = || node.events.iter().copied().filter(|event| Tier::of(event).is_some());
        let (need, limit) = (Need::of(summaries())?, node.limit());
        let terms = Terms::new(
            attempt.identity.slurm(),
            node.events[0].host.memory_bytes,
            limit.unwrap_or(0),
        );
        let own = need.limit_after(limit);
        let for_steps =
            limit.and_then(|limit| for_steps(node, attempt, &terms, limit)).filter(|it| it.0 > own);
        let (wanted, steps) = for_steps.map_or((own, None), |(bytes, steps)| (bytes, Some(steps)));
        let slowed = node.events.iter().any(|event| event.action() == Action::Slowdown);
        let (fit, wanted) = match limit {
            Some(limit) if slowed => (Fit::Slowed, wanted.max(limit.saturating_mul(SLOWED_TIMES))),
            Some(limit) if wanted > limit => (Fit::Tight, wanted),
            Some(limit) if wanted > limit / 4 * 3 => (Fit::Good, wanted),
            _ => (Fit::Loose, wanted),
        };
        Some(Self { need, limit, steps, fit, room: terms.room(wanted) })
    }
}

/// The least that the job's limit may be if its steps are to start, and to have what they need.
fn for_steps(
    node: &NodeRecord,
    attempt: &Attempt,
    terms: &Terms,
    job_limit: u64,
) -> Option<(u64, Steps)> {
    let set_their_own = attempt.detail(|slurm| slurm.steps_set_memory) == Some(true);
    let launched = node.summaries(Tier::Step).filter(|step| step.is_launched_by_srun());
    let limited = launched.filter_map(|step| Some((step, step.limit()?)));
    let (shares, own): (Vec<_>, Vec<_>) = limited
        .filter(|&(_, limit)| set_their_own || limit < job_limit)
        .partition(|&(_, limit)| !set_their_own && terms.gives_share(limit));

    let mut parts = BTreeMap::<_, Vec<_>>::new();
    node.summaries(Tier::Task).for_each(|task| parts.entry(task.step()).or_default().push(task));
    let shares = shares.into_iter().filter_map(|(step, limit)| {
        let need = Need::of(parts.get(&step.step()).into_iter().flatten().copied().chain([step]))?;
        let scaled = need.limit_after(Some(limit)) as f64 * job_limit as f64 / limit.max(1) as f64;
        Some((scaled as u64, Steps::Share(step.step()?.clone(), need)))
    });
    let at_once = most_at_once(&own).min(job_limit);
    shares.chain([(at_once, Steps::Own(at_once))]).max_by_key(|it| it.0)
}

/// The highest sum of the limits of steps that ran at the same time.
fn most_at_once(steps: &[(&Event, u64)]) -> u64 {
    let changes = steps.iter().flat_map(|&(step, limit)| {
        [(step.start(), i128::from(limit)), (step.timestamp, -i128::from(limit))]
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by_key(|&(time, change)| (time, -change));
    let sums = changes.into_iter().scan(0, |sum, (_, change)| {
        *sum += change;
        Some(*sum)
    });
    sums.max().map_or(0, |most| most.try_into().unwrap_or(u64::MAX))
}
