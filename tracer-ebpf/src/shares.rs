//! Gives each job a share of what all jobs use, so that what overflows is its own loss.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use bytemuck::{Pod, Zeroable};
use tracer_common::{Key, Losses, MAX_GROUPS, MAX_JOBS, record::Overflow};

use crate::kernel::{Entries, add, fresh, now, zeroed};

/// A job may write this many optional lines at once, and one more in each period.
const LINE_BURST: u64 = 500;
const LINE_PERIOD_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub enum Table {
    Cgroups,
    Processes,
    Commands,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Share {
    /// Its entries in each [`Table`].
    entries: [i64; 3],
    /// The bytes of records that it has sent since its last tick.
    pub sent: u64,
    /// When its lines so far will have been paid for.
    lines_due: u64,
    pub overflow: Overflow,
}

/// By the key of a job's cgroup.
#[map]
pub static SHARES: HashMap<Key, Share> = HashMap::with_max_entries(MAX_JOBS, 0);
/// The entries of all jobs in each [`Table`].
#[map]
static ENTRIES: Array<i64> = Array::with_max_entries(3, 0);
/// The losses that are no one job's.
#[map]
static LOSSES: Array<Losses> = Array::with_max_entries(1, 0);

static BLANK: Share = zeroed();

impl Table {
    pub const fn capacity(self) -> u32 {
        match self {
            Self::Cgroups => MAX_GROUPS,
            Self::Processes => 16_384,
            Self::Commands => 32_768,
        }
    }

    /// A job may hold `weight` times as many entries as are free. With a weight of 1 one job can
    /// take half of the table and two a third each, so there is always room for another.
    #[inline(always)]
    pub fn has_room(self, job: Key, weight: i64) -> bool {
        let (Some(share), Some(all)) = (SHARES.entry(job), ENTRIES.entry(self as u32)) else {
            return false;
        };
        fresh(&share.entries[self as usize]) < weight * (i64::from(self.capacity()) - fresh(all))
    }

    /// Counts entries that were added, or with a negative change removed.
    #[inline(always)]
    pub fn count(self, job: Key, change: i64) {
        if let Some(share) = SHARES.entry(job) {
            add(&mut share.entries[self as usize], change);
        }
        if let Some(all) = ENTRIES.entry(self as u32) {
            add(all, change);
        }
    }
}

#[inline(always)]
pub fn open(job: Key) {
    // Where this fails, `has_room` says no.
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take up the stack")]
    let _ = SHARES.insert(job, &BLANK, BPF_NOEXIST.into());
}

/// Counts a loss against its job, or with no such job against the whole node.
#[inline(always)]
pub fn lose(job: Key, counter: impl FnOnce(&mut Losses) -> &mut u64) {
    let losses = match SHARES.entry(job) {
        Some(share) => {
            share.overflow.lost_at = now();
            Some(&mut share.overflow.losses)
        }
        None => LOSSES.entry(0),
    };
    if let Some(losses) = losses {
        add(counter(losses), 1);
    }
}

/// Whether the job may write one more optional line. If not, the line is counted as left out.
#[inline(always)]
pub fn may_write_line(job: Key, now: u64) -> bool {
    let Some(share) = SHARES.entry(job) else { return true };
    let due = fresh(&share.lines_due).max(now);
    let may = due < now + LINE_BURST * LINE_PERIOD_NS;
    if may {
        share.lines_due = due + LINE_PERIOD_NS;
    } else {
        add(&mut share.overflow.omitted, 1);
    }
    may
}
