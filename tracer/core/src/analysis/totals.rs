//! Adds up an attempt by step, task and command, over all its nodes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::SignedDuration;

use super::{
    advice::imbalance,
    attempt::{Attempt, Tier, duration, kill_count},
};
use crate::event::{Action, Command, Event, MIB, Mention, MentionKind, Text};

const IDLE_BYTES: u64 = 4 * MIB;

pub struct StepTotal<'a> {
    /// Its summary on each node.
    pub nodes: Vec<&'a Event>,
    /// Of its fullest node.
    pub peak: Option<u64>,
    pub limit: Option<u64>,
    pub time: Option<SignedDuration>,
}

/// Those that lost a process come first, and then the largest.
pub fn steps<'a>(attempt: &Attempt<'a>) -> Vec<StepTotal<'a>> {
    let total = |nodes: Vec<&'a Event>| {
        let (peak, limit) =
            nodes.iter().map(|it| (it.peak(), it.limit())).max().unwrap_or_default();
        StepTotal { peak, limit, time: duration(nodes.iter().copied()), nodes }
    };
    let steps = attempt.summaries(Tier::Step).filter(|step| !is_idle_extern(step));
    let mut steps: Vec<_> = by_step(steps).into_values().map(total).collect();
    steps.sort_by_key(|step| largest_first(step.nodes[0]));
    steps
}

/// The tasks of the steps that have several, ordered as [`steps`] are. The one task of a step
/// would only repeat the step.
pub fn tasks<'a>(attempt: &Attempt<'a>) -> Vec<&'a Event> {
    let steps = by_step(attempt.summaries(Tier::Task)).into_values();
    let mut tasks: Vec<_> = steps.filter(|tasks| tasks.len() > 1).flatten().collect();
    tasks.sort_by_key(|task| largest_first(task));
    tasks
}

/// Each command with the steps that ran it, largest first, and how many more the events leave out.
pub fn commands<'a>(attempt: &Attempt<'a>) -> (Vec<(Command, BTreeSet<&'a Text>)>, usize) {
    let mut by_name = BTreeMap::new();
    for event in attempt.events().filter(|event| !is_idle_extern(event)) {
        for runs in &event.commands {
            let new =
                || (Command { name: runs.name.clone(), ..Command::default() }, BTreeSet::new());
            let (total, steps) = by_name.entry(&runs.name).or_insert_with(new);
            total.add(runs);
            steps.extend(event.step());
        }
    }
    let mut commands: Vec<_> = by_name.into_values().collect();
    commands.sort_by_key(|(command, _)| Reverse(command.peak_bytes));
    // Tasks may have left out the same commands, so only the longest such list is certain.
    let unlisted = attempt.events().filter_map(|event| Some(event.commands_omitted?.count)).max();
    (commands, unlisted.unwrap_or(0) as usize)
}

/// The highest peak of a task that stands out in its step, the median of the others, and the task.
pub fn most_uneven_step<'a>(attempt: &Attempt<'a>) -> Option<(u64, u64, &'a Event)> {
    let uneven = by_step(attempt.summaries(Tier::Task)).into_values().filter_map(|tasks| {
        let (largest, median) = imbalance(tasks.iter().filter_map(|task| task.peak()))?;
        Some((largest, median, *tasks.iter().find(|task| task.peak() == Some(largest))?))
    });
    uneven.max_by_key(|&(largest, ..)| largest)
}

/// The kills that these summaries count.
pub fn kills(summaries: &[&Event]) -> u64 {
    summaries.iter().filter_map(|event| event.oom_kills).fold(0, u64::saturating_add)
}

/// The kills that were counted and whose own events are missing.
pub fn unrecorded_kills(events: &[&Event]) -> u64 {
    kill_count(events) - events.iter().filter(|it| it.action() == Action::OomKill).count() as u64
}

/// The most telling thing that Slurm said, with the sum of its counts.
pub fn most_telling(said: &[Mention]) -> Option<(MentionKind, u64)> {
    let kind = said.iter().map(|mention| mention.kind).min()?;
    let counts = said.iter().filter(|mention| mention.kind == kind).map(|mention| mention.count);
    Some((kind, counts.fold(0, u64::saturating_add)))
}

fn largest_first(event: &Event) -> impl Ord + use<> {
    Reverse((event.oom_kills > Some(0), event.peak()))
}

fn by_step<'a>(
    events: impl Iterator<Item = &'a Event>,
) -> BTreeMap<Option<&'a Text>, Vec<&'a Event>> {
    let mut steps: BTreeMap<_, Vec<_>> = BTreeMap::new();
    events.for_each(|event| steps.entry(event.step()).or_default().push(event));
    steps.values_mut().for_each(|events| events.sort_by_key(|event| largest_first(event)));
    steps
}

/// Slurm's placeholder for logins is worth no row unless somebody used it.
fn is_idle_extern(event: &Event) -> bool {
    let is_idle = event.peak() < Some(IDLE_BYTES) && event.oom_kills <= Some(0);
    is_idle && event.is_in_step("extern")
}
