//! Works out from the processes at an OOM what they share, and what they were about to take.

use std::collections::HashMap;

use oomtrace_core::event::{Block, MIB, Outlook};
use tracer_common::record::Resident;

/// A process that has not been sampled for this long has stopped growing.
const GROWING_NS: u64 = 500_000_000;

pub fn size(process: &Resident) -> u64 {
    process.anon + process.shmem
}

/// None if nothing was in sight.
pub fn outlook(time: u64, processes: &[&Resident]) -> Option<Outlook> {
    let bound_for = |process: &Resident| size(process) + process.block_left;
    let leader = processes
        .iter()
        .max_by_key(|it| (it.is_fork != 0 && is_growing(it, time), bound_for(it)))?;
    // A sibling with a block of its own has shown how far it is going.
    let behind = processes.iter().filter(|it| {
        (it.parent_pid, it.who.name) == (leader.parent_pid, leader.who.name)
            && (it.block == 0 && is_growing(it, time))
            && bound_for(it) + 4 * MIB < bound_for(leader)
    });
    let filling = processes.iter().filter(|it| it.block > 0 && is_filling(it, time));
    let block = |it: &&Resident| Block {
        pid: it.who.pid,
        bytes: it.block,
        filled_bytes: it.block - it.block_left,
        gradual: it.block_is_gradual != 0,
    };
    let outlook = Outlook {
        block: filling.clone().max_by_key(|it| it.block_left).map(block),
        filling: filling.clone().count() as u64,
        untouched_bytes: filling.map(|it| it.block_left).sum(),
        behind: behind.clone().count() as u64,
        behind_bytes: behind.map(|it| bound_for(leader) - bound_for(it)).sum(),
    };
    (outlook != Outlook::default()).then_some(outlook)
}

fn is_growing(process: &Resident, time: u64) -> bool {
    time.saturating_sub(process.sampled_at.max(process.who.start)) < GROWING_NS
}

/// A reserve that a process mapped just before it went idle looks like a block that it has yet to
/// begin. A block that it is well into may only be waiting for a CPU or for input.
fn is_filling(process: &Resident, time: u64) -> bool {
    is_growing(process, time) || process.block - process.block_left >= 8 * MIB
}

/// For the processes of one task, which holds `used`: how much of each is counted for another.
/// The kernel keeps no such figure. What they have beyond `used` is shared out by what each could
/// share, which is its shared memory and what a fork got from its parent.
pub fn shared(processes: &[&Resident], used: u64) -> impl Iterator<Item = (u32, u64)> {
    let anon: HashMap<_, _> = processes.iter().map(|it| (it.who.pid, it.anon)).collect();
    let could_share = move |it: &Resident| {
        let inherited = it.anon.min(anon.get(&it.parent_pid).copied().unwrap_or(it.anon));
        it.shmem + if it.is_fork != 0 { inherited } else { 0 }
    };
    let excess = processes.iter().map(|it| size(it)).sum::<u64>().saturating_sub(used);
    let share = (excess as f64
        / processes.iter().map(|it| could_share(it)).sum::<u64>().max(1) as f64)
        .min(1.0);
    processes.iter().map(move |it| (it.who.pid, (could_share(it) as f64 * share) as u64))
}
