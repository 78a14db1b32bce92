//! What stands out in a kill's scene: the steps, tasks and processes of that instant.

use std::collections::{HashMap, HashSet};

use super::full::Full;
use crate::event::{CommandTotal, Event, MIB, Oom, ProcessRow, TaskRow, Text};

/// The limit to hold the job's tasks and processes against.
pub fn yardstick(kill: &Event, oom: &Oom) -> Option<u64> {
    match Full::of(kill).is_some_and(Full::is_shared) && kill.in_a_job() {
        true => oom.job.as_ref()?.limit_bytes,
        false => oom.limit_bytes,
    }
}

/// Whether the processes show something that the tasks do not.
pub fn is_told_by_process(oom: &Oom) -> bool {
    has_crowded_task(oom) || (oom.tasks.is_empty() && oom.processes.len() > 1)
}

/// Whether a task has several processes that matter, as under `mpirun` or in a pool of workers.
fn has_crowded_task(oom: &Oom) -> bool {
    let largest = oom.processes.iter().map(|row| row.used_bytes).max().unwrap_or(0);
    let matter = oom.processes.iter().filter(|row| row.used_bytes > (largest / 20).max(4 * MIB));
    let mut places: Vec<_> = matter.map(|row| (&row.step, row.task)).collect();
    places.sort_unstable();
    places.windows(2).any(|pair| pair[0] == pair[1])
}

/// Whether the processes add up to more than there was, because they share pages.
pub fn processes_overlap(oom: &Oom) -> bool {
    let listed = oom.processes.iter().map(ProcessRow::own_bytes).fold(0, u64::saturating_add);
    oom.usage_bytes.is_some_and(|usage| listed > usage.saturating_add(usage / 20))
}

/// The commands that matter, if one of the large ones ran more than once.
pub fn repeated_commands(oom: &Oom) -> Option<Vec<&CommandTotal>> {
    let largest = oom.commands.first()?.used_bytes;
    let commands: Vec<_> = oom.commands.iter().filter(|it| it.used_bytes > largest / 20).collect();
    commands.iter().any(|it| it.count > 1 && it.used_bytes > largest / 4).then_some(commands)
}

/// What the steps other than the victim's held, and the names of the large ones.
pub fn other_steps<'a>(kill: &Event, oom: &'a Oom) -> (u64, Vec<&'a Text>) {
    let others = || oom.steps.iter().filter(|row| row.step.as_ref() != kill.step());
    let bytes = others().map(|row| row.used_bytes).fold(0, u64::saturating_add);
    let large = others().filter(|row| row.used_bytes >= bytes / 10);
    (bytes, large.filter_map(|row| row.step.as_ref()).collect())
}

/// The part of the victim's anonymous memory that is counted for another process.
pub fn inherited(kill: &Event) -> Option<u64> {
    let (kinds, victim) = (kill.memory.as_ref()?.kinds, kill.oom.as_ref()?.processes.first()?);
    let bytes = victim.shared_bytes?.saturating_sub(kinds.shmem_bytes.unwrap_or(0));
    Some(bytes.min(kinds.anon_bytes?)).filter(|&bytes| bytes >= victim.used_bytes / 20)
}

/// Whether so many bytes are a hundredth or more of what was full.
pub fn matters(bytes: u64, oom: &Oom) -> bool {
    let all = oom.job.as_ref().map(|job| job.used_bytes).or(oom.usage_bytes);
    bytes >= all.unwrap_or(0) / 100
}

/// The victim's task, and the others that matter or are of its step.
pub fn tasks<'a>(kill: &Event, oom: &'a Oom) -> Vec<&'a TaskRow> {
    let is_shown =
        |row: &&TaskRow| row.step.as_ref() == kill.step() || matters(row.used_bytes, oom);
    oom.tasks.iter().filter(is_shown).collect()
}

/// The victim, and the others that matter or are of its kind.
pub fn processes<'a>(kill: &Event, oom: &'a Oom) -> Vec<&'a ProcessRow> {
    let name = kill.process_name();
    oom.processes.iter().filter(|row| row.name == name || matters(row.own_bytes(), oom)).collect()
}

/// For each victim, the arguments that not all of them have. Empty if they are all alike.
pub fn differing_args<'a>(kills: &[&'a Event]) -> Vec<Vec<&'a Text>> {
    let args = |kill: &&'a Event| kill.process.iter().flat_map(|victim| &victim.args);
    let mut counts = HashMap::<_, usize>::new();
    for kill in kills {
        args(kill)
            .collect::<HashSet<_>>()
            .into_iter()
            .for_each(|it| *counts.entry(it).or_default() += 1);
    }
    let own = |kill| args(kill).filter(|arg| counts[arg] < kills.len()).collect::<Vec<_>>();
    let differing: Vec<_> = kills.iter().map(own).collect();
    if differing.iter().any(Vec::is_empty) { Vec::new() } else { differing }
}
