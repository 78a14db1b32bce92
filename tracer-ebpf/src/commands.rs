//! Adds up what ran in each cgroup, so that a storm of short processes sends nothing.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use tracer_common::{CommandKey, CommandTotals, Key};

use crate::{
    kernel::{Entries, Task, add, zeroed},
    output::{Urgency, send},
    processes::described,
    shares::{Table, lose},
    tracking::{GROUPS, job_of},
};

/// The most names that one cgroup itemises.
const MAX_NAMES: u32 = 256;

#[map]
static COMMANDS: HashMap<CommandKey, CommandTotals> =
    HashMap::with_max_entries(Table::Commands.capacity(), 0);

/// What [`add_to_command`] counts: a thread's time, or a run and how that ended.
pub const THREAD: u64 = 0;
pub const RUN: u64 = 1;
pub const SIGNALLED_RUN: u64 = 2;
pub const FAILED_RUN: u64 = 3;

/// Adds to the totals of the current process's command. User space takes them when the cgroup goes.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_to_command(
    group: Key,
    ended: u64,
    peak: u64,
    cpu_ns: u64,
    wall_ns: u64,
) -> u64 {
    let Some(totals) = totals(group) else {
        lose(job_of(group), |losses| &mut losses.untracked);
        return 0;
    };
    add(&mut totals.count, (ended != THREAD).into());
    if ended > RUN {
        add(if ended == FAILED_RUN { &mut totals.failed } else { &mut totals.signalled }, 1);
        totals.address_limit = Task::current().address_limit().unwrap_or(totals.address_limit);
    }
    if let Some(process) = described(Task::current()).filter(|it| it.mapped > totals.mapped) {
        totals.mapped = process.mapped;
    }
    add(&mut totals.cpu_ns, cpu_ns as i64);
    add(&mut totals.wall_ns, wall_ns as i64);
    if peak > totals.peak {
        totals.peak = peak;
    }
    1
}

static BLANK: CommandTotals = zeroed();

#[inline(always)]
#[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take up the stack")]
fn totals(group: Key) -> Option<&'static mut CommandTotals> {
    let task = Task::current();
    let mut key = CommandKey { group, name: [0; 16] };
    match described(task) {
        Some(process) => key.name = process.name,
        None => task.leader().write_name(&mut key.name),
    }
    if let Some(totals) = COMMANDS.entry(key) {
        return Some(totals);
    }
    let group = GROUPS.entry(group)?;
    if group.command_names >= MAX_NAMES || !Table::Commands.has_room(group.job, 1) {
        key.name = [0; 16];
    }
    // The entry for all other names may go beyond the job's share, so that nothing is lost.
    if Table::Commands.has_room(group.job, 4)
        && COMMANDS.insert(key, &BLANK, BPF_NOEXIST.into()).is_ok()
    {
        group.command_names += 1;
        Table::Commands.count(group.job, 1);
        send(Urgency::Routine, group.job, |record| *record = key);
    }
    COMMANDS.entry(key)
}
