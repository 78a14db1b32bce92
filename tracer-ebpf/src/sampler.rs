//! Samples by bytes, not by seconds: however short a spike, it cannot grow far unseen.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use tracer_common::STRIDE;

use crate::{
    groups::{refresh, settle_upward},
    kernel::{Entries, Task, now, pages_to_bytes},
    processes::{home_anon, note_size},
    tracking::{ENTERED, GROUPS, enter_late},
};

/// The kernel charges small pages so many at a time, which is 4 MiB where a page is 64 KiB. Only a
/// larger charge is for a huge page.
const CHARGE_BATCH: u64 = 64;

/// How many more pages this CPU may allocate before its next sample.
#[map]
static UNTIL_SAMPLE: PerCpuArray<i64> = PerCpuArray::with_max_entries(1, 0);

/// All that runs for each allocation. It touches one cache line, and so counts in pages.
#[inline(always)]
pub fn count(pages: u64) {
    let Some(left) = UNTIL_SAMPLE.entry(0) else { return };
    *left -= pages as i64;
    if *left <= 0 {
        sample(pages);
    }
}

/// Reads the current process and its cgroup, as it allocates so many pages.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn sample(pages: u64) -> u64 {
    let Some(left) = UNTIL_SAMPLE.entry(0) else { return 0 };
    *left = (STRIDE / pages_to_bytes(1)) as i64;
    let bytes = pages_to_bytes(pages);
    let task = Task::current();
    let memcg = task.memcg();
    let key = memcg.key();
    if GROUPS.entry(key).is_none() && enter_late(memcg.0) != ENTERED {
        return 0;
    }
    let Some(group) = GROUPS.entry(key) else { return 0 };
    group.busy = 1;
    group.hugetlb = group.hugetlb.max(task.charged_hugetlb() as i64);
    let other_threads =
        if pages > CHARGE_BATCH { task.live_threads().saturating_sub(1) } else { 0 };
    let now = now();
    let clearing = refresh(key, now, home_anon(key), (bytes * u64::from(other_threads)) as i64);
    note_size(key, clearing as u64, now);
    settle_upward(key, now);
    1
}
