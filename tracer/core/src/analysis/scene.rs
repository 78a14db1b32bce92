//! What stands out in a kill's scene: the steps, tasks and processes of that instant.

use super::full::Full;
use crate::event::{CommandTotal, Event, MIB, Oom, Text};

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
    let listed = oom.processes.iter().map(|row| row.used_bytes).fold(0, u64::saturating_add);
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
