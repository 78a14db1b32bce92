//! Adds up what ran in each cgroup, so that a storm of short processes sends nothing.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use tracer_common::{CommandKey, CommandTotals, Key};

use crate::{
    kernel::{Entries, Task, add, zeroed},
    output::{Urgency, lose, send},
    processes::PROCESSES,
    tracking::GROUPS,
};

/// The most names that one cgroup itemises.
const MAX_NAMES: u32 = 256;

#[map]
static COMMANDS: HashMap<CommandKey, CommandTotals> = HashMap::with_max_entries(32_768, 0);

/// Adds to the totals of the current process's command. User space takes them when the cgroup goes.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_to_command(
    group: Key,
    count: u64,
    peak: u64,
    cpu_ns: u64,
    wall_ns: u64,
) -> u64 {
    let Some(totals) = totals(group) else {
        lose(|losses| &mut losses.records);
        return 0;
    };
    add(&mut totals.count, count as i64);
    add(&mut totals.cpu_ns, cpu_ns as i64);
    add(&mut totals.wall_ns, wall_ns as i64);
    if peak > totals.peak {
        totals.peak = peak;
    }
    1
}

#[inline(always)]
fn totals(group: Key) -> Option<&'static mut CommandTotals> {
    let task = Task::current();
    let mut key = CommandKey { group, name: [0; 16] };
    match PROCESSES.entry(task.pid()) {
        Some(process) => key.name = process.name,
        None => task.leader().write_name(&mut key.name),
    }
    if let Some(totals) = COMMANDS.entry(key) {
        return Some(totals);
    }
    let group = GROUPS.entry(group)?;
    if group.command_names >= MAX_NAMES {
        key.name = [0; 16];
    }
    if COMMANDS.insert(key, zeroed::<CommandTotals>(), BPF_NOEXIST.into()).is_ok() {
        group.command_names += 1;
        send(Urgency::Routine, |record| *record = key);
    }
    COMMANDS.entry(key)
}
