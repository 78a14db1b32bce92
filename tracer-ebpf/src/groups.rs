//! Keeps the used memory and the peak of each tracked cgroup.
//!
//! A change in a cgroup is added to the totals of its ancestors. Freeing memory causes no sample,
//! so a total can only be too high. When one would pass the last counted peak by 1%, the subtree
//! is counted afresh. That bounds both the error and the number of recounts.

use tracer_common::{
    Group, Key, STRIDE,
    record::{Level, Overflow, Reading, occasion},
};

use crate::{
    kernel::{Entries, MAX_DEPTH, Memcg, add, config, copy, fresh, walker},
    output::{Urgency, send},
    shares::{SHARES, may_write_line},
    tracking::GROUPS,
};

/// How long after a huge page was allocated it may still be on no list.
const CLEARING_NS: u64 = 100_000_000;
const CHART_NS: u64 = 20_000_000;

/// Reads one cgroup anew, and returns how much it holds in huge pages that are still being cleared.
///
/// `resident` is the anonymous memory of one of its processes, and `clearing` the most that the
/// other threads of that process can be clearing. Either may be 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn refresh(key: Key, now: u64, resident: i64, clearing: i64) -> i64 {
    let Some(group) = GROUPS.entry(key) else { return 0 };
    let memcg = Memcg(group.memcg);
    let usage = memcg.usage();
    let lists = memcg.lists();

    // MADV_FREE moves pages to the file lists, and writing them again does not move them back.
    // They show as anonymous memory that a process has and the anonymous lists do not.
    let shrunk = (group.cache - lists.cache).max(0);
    group.lazy = (group.lazy - shrunk).max(resident - lists.used).min(lists.cache).max(0);
    group.busy |= u8::from(lists.cache > group.cache);
    group.cache = lists.cache;

    // Nothing tells of reserved huge pages that are freed, but they cannot be more than this.
    let off_lists = usage - lists.used - lists.cache;
    group.hugetlb = group.hugetlb.min(off_lists).max(0);
    let off_lists = off_lists - group.hugetlb;
    group.busy |= u8::from(off_lists > group.off_lists + STRIDE as i64);

    // A transparent huge page is charged, then cleared, and only then put on a list.
    if clearing != 0 {
        group.huge_at = now;
    }
    if off_lists < group.off_lists || now.wrapping_sub(group.huge_at) > CLEARING_NS {
        group.off_lists = off_lists.max(0);
    }
    let clearing = if group.has_children == 0 {
        (off_lists - group.off_lists).min(clearing).max(0)
    } else {
        0
    };

    // Two CPUs may race here. Both add the same change everywhere, so the next reading repairs it.
    let change = lists.used + group.lazy + group.hugetlb + clearing - fresh(&group.own);
    group.read_at = now;
    // What a parent has off its own lists is mostly its children's.
    let kernel = if group.has_children == 0 { (off_lists - clearing).max(0) } else { 0 };
    let kernel_change = kernel - fresh(&group.kernel);
    if change | kernel_change != 0 {
        add(&mut group.own, change);
        add(&mut group.kernel, kernel_change);
        add_upward(key, change, kernel_change);
    }
    clearing
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_upward(mut key: Key, change: i64, kernel_change: i64) -> Key {
    for _ in 0..MAX_DEPTH {
        let Some(group) = GROUPS.entry(key) else { break };
        add(&mut group.total, change);
        add(&mut group.kernel_total, kernel_change);
        key = group.parent;
        if key == 0 {
            break;
        }
    }
    key
}

/// Brings the peaks of a cgroup and its ancestors up to their totals.
#[inline(always)]
pub fn settle_upward(mut key: Key, now: u64) {
    for _ in 0..MAX_DEPTH {
        key = settle(key, now);
        if key == 0 {
            break;
        }
    }
}

/// Raises one peak, after a recount if it needs one, and returns the parent.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn settle(key: Key, now: u64) -> Key {
    let Some(group) = GROUPS.entry(key) else { return 0 };
    let margin = (group.counted >> 7).max(STRIDE as i64);
    let is_sure = group.has_children == 0 || fresh(&group.total) <= group.counted + margin;
    if is_sure || recount(group, now) {
        raise(key, now);
    }
    group.parent
}

/// Counts a subtree afresh. It says no if another CPU is doing so.
#[inline(always)]
pub fn recount(group: &mut Group, now: u64) -> bool {
    add(&mut group.counters, 1);
    let alone = fresh(&group.counters) == 1;
    if alone {
        (group.tally, group.saw_strays) = (0, 0);
        if count_subtree(group.memcg, group.memcg, now) {
            let tally = fresh(&group.tally);
            let error = tally - fresh(&group.total);
            add(&mut group.total, error);
            group.counted = group.counted.max(tally);
            group.has_strays = fresh(&group.saw_strays);
        }
    }
    add(&mut group.counters, -1);
    alone
}

walker!(count_subtree, count_some, count_one);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_one(memcg: u64, root: u64, now: u64) -> u64 {
    let (memcg, Some(top)) = (Memcg(memcg), GROUPS.entry(Memcg(root).key())) else { return 0 };
    let key = memcg.key();
    if let Some(group) = GROUPS.entry(key) {
        if group.read_at < now {
            refresh(key, now, 0, 0);
        }
        top.tally += fresh(&group.own);
    } else if top.has_strays != 0 {
        let used = memcg.lists().used;
        top.tally += used;
        top.saw_strays |= u8::from(used != 0 || !memcg.is_removed());
    } else {
        // Cache keeps every step that ever ended in the tree, so passing one must be cheap.
        return memcg.next(root, false);
    }
    memcg.next(root, true)
}

/// Takes a cgroup's total as true: raises its peak, warns, and charts a job or step.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn raise(key: Key, now: u64) -> u64 {
    let Some(group) = GROUPS.entry(key) else { return 0 };
    let total = fresh(&group.total).max(0);
    group.kernel_peak = group.kernel_peak.max(fresh(&group.kernel_total));
    let is_peak = total > group.peak;
    if is_peak {
        group.peak = total;
        if group.warned == 0 && is_near_limit(group) {
            group.warned = 1;
            // A step that has all of its job's limit leaves the warning to the job.
            let memcg = Memcg(group.memcg);
            if group.parent == 0
                || (memcg.max() < memcg.parent().limit() && may_write_line(group.job, now))
            {
                report(key, occasion::NEAR_LIMIT);
            }
        }
    }
    let is_job_or_step = group.parent == 0 || group.parent == group.job;
    let moved = (total - group.charted).abs() >= (group.peak >> 5).max(STRIDE as i64);
    if is_job_or_step && moved && (is_peak || now.wrapping_sub(group.charted_at) > CHART_NS) {
        (group.charted, group.charted_at) = (total, now);
        send(Urgency::Optional, group.job, |level| *level = Level { key, total: total as u64 });
    }
    1
}

#[inline(always)]
pub fn is_near_limit(group: &Group) -> bool {
    group.peak as u64 >= Memcg(group.memcg).max() / 100 * fresh(&config().near_limit_percent)
}

/// Sends a cgroup's counters, and says whether there was room.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report(key: Key, occasion: u64) -> u64 {
    let Some(group) = GROUPS.entry(key) else { return 0 };
    let limit = Memcg(group.memcg).limit();
    let fill = |reading: &mut Reading| {
        (reading.key, reading.occasion, reading.limit) = (key, occasion, limit);
        (reading.own, reading.cache) = (group.own.max(0) as u64, group.cache as u64);
        (reading.total, reading.peak) = (group.total.max(0) as u64, group.peak as u64);
        reading.kernel_peak = group.kernel_peak as u64;
        Memcg(group.memcg).write_counters(&mut reading.counters);
        match SHARES.entry(group.job) {
            Some(share) => copy(&mut reading.overflow, &share.overflow),
            None => reading.overflow = Overflow::default(),
        }
    };
    let sent = match occasion {
        occasion::OOM => send(Urgency::Scene, group.job, fill),
        occasion::TICK | occasion::REQUEST => send(Urgency::Routine, group.job, fill),
        occasion::REMOVED if group.parent == 0 => send(Urgency::Vital, group.job, fill),
        _ => send(Urgency::Prompt, group.job, fill),
    };
    sent.into()
}
