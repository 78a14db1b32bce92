//! Which cgroups are tracked: the folder of a job, and everything below it.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use tracer_common::{
    Group, Key,
    record::{Made, origin},
};

use crate::{
    kernel::{Entries, MAX_DEPTH, Memcg, Task, config, fresh, read_user, zeroed},
    output::{Urgency, send},
    shares::{self, SHARES, Table, lose},
};

#[map]
pub static GROUPS: HashMap<Key, Group> = HashMap::with_max_entries(Table::Cgroups.capacity(), 0);

/// The key of the job that a tracked cgroup is part of, or 0.
#[inline(always)]
pub fn job_of(key: Key) -> Key {
    GROUPS.entry(key).map_or(0, |group| group.job)
}

/// The key of the cgroup or of its nearest tracked ancestor, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn nearest_tracked(mut memcg: u64) -> Key {
    for _ in 0..MAX_DEPTH {
        let key = Memcg(memcg).key();
        if key == 0 || GROUPS.entry(key).is_some() {
            return key;
        }
        memcg = Memcg(memcg).parent().0;
    }
    0
}

/// Whether the name could be a job's. User space has the exact rule.
#[inline(always)]
fn is_named_as_job(memcg: Memcg) -> bool {
    let name = memcg.name();
    let only_job = |i: usize| fresh(&config().only_job[i]);
    if only_job(0) != 0 {
        return (0..4).all(|i| name[i] == only_job(i));
    }
    let name: [u8; 32] = bytemuck::cast(name);
    let is_base32 = |c: u8| c.is_ascii_digit() || c.is_ascii_uppercase();
    match name {
        [b'j', b'o', b'b', b'_', digit, ..] => digit.is_ascii_digit(),
        [b's', first, ..] => is_base32(first) && is_base32(name[13]) && name[14] == 0,
        _ => false,
    }
}

/// Whether this is a job's folder. A user can give that name to a cgroup in a delegated subtree,
/// so the folders above it must all be root's. Slurm once handed the job's own to its user.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_job(mut memcg: u64) -> u64 {
    if !is_named_as_job(Memcg(memcg)) {
        return 0;
    }
    if fresh(&config().only_job[0]) != 0 {
        return 1;
    }
    for _ in 0..MAX_DEPTH {
        memcg = Memcg(memcg).parent().0;
        if memcg == 0 {
            return 1;
        }
        if !Memcg(memcg).is_roots() {
            break;
        }
    }
    0
}

pub const NOT_A_JOBS: u64 = 0;
pub const ENTERED: u64 = 1;
pub const NO_ROOM: u64 = 2;

/// Gives a cgroup an entry if it is a job's, and announces it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn enter(memcg: u64, origin: u64) -> u64 {
    let (key, parent) = (Memcg(memcg).key(), Memcg(memcg).parent().key());
    let (parent, job, depth) = match GROUPS.entry(parent) {
        Some(group) => {
            group.has_children = 1;
            (parent, group.job, group.depth + 1)
        }
        None if is_job(memcg) != 0 => {
            shares::open(key);
            (0, key, 0)
        }
        None => return NOT_A_JOBS,
    };
    // What ended before the tracer began may have left memory behind.
    let has_strays = (origin == origin::FOUND).into();
    let group = Group { memcg, parent, job, depth, has_strays, ..zeroed() };
    let has_room = depth < MAX_DEPTH as u32 && Table::Cgroups.has_room(job, 1);
    if has_room && GROUPS.insert(key, group, BPF_NOEXIST.into()).is_ok() {
        Table::Cgroups.count(job, 1);
    } else if GROUPS.entry(key).is_none() {
        mark_strays(parent);
        // A late entry is tried again at every sample.
        if origin != origin::LATE {
            lose(job, |losses| &mut losses.untracked);
        }
        return NO_ROOM;
    }
    if let Some(group) = GROUPS.entry(key).filter(|group| group.is_announced == 0) {
        // Below a cgroup that user space has not heard of, an announcement would mean nothing.
        let is_understood = GROUPS.entry(parent).is_none_or(|parent| parent.is_announced != 0);
        group.is_announced = announce(memcg, parent, job, origin) as u8 & u8::from(is_understood);
    }
    ENTERED
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn announce(memcg: u64, parent: Key, job: Key, origin: u64) -> u64 {
    let sent = send(Urgency::Routine, job, |made: &mut Made| {
        (made.key, made.parent, made.origin) = (Memcg(memcg).key(), parent, origin);
        // A title may be longer than the arguments, and then runs on over the environment.
        let (title, _) = Task::current().mm().args();
        made.title[0] = 0;
        if (parent | origin) == origin::ROOT {
            read_user(&mut made.title, title, u64::MAX);
        }
        Memcg(memcg).write_path(&mut made.path);
    });
    // User space asks only the jobs that it knows of for their losses.
    if !sent && parent == 0 {
        lose(0, |losses| &mut losses.records);
    }
    sent.into()
}

/// Enters the topmost cgroup on the way up that lacks an entry and should have one. On cgroup v2
/// a folder can get its memory controller after it is made, and no tracepoint tells of that.
/// A job that was ended for being empty can also come to life again.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn enter_late(mut memcg: u64) -> u64 {
    for _ in 0..MAX_DEPTH {
        let parent = Memcg(memcg).parent();
        if parent.is_null() {
            break;
        }
        if GROUPS.entry(parent.key()).is_some() || is_job(memcg) != 0 {
            return if Memcg(memcg).is_removed() { NOT_A_JOBS } else { enter(memcg, origin::LATE) };
        }
        memcg = parent.0;
    }
    NOT_A_JOBS
}

/// Tells a cgroup and its ancestors that their recounts must look into cgroups with no entry.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark_strays(mut key: Key) -> Key {
    for _ in 0..MAX_DEPTH {
        let Some(group) = GROUPS.entry(key) else { break };
        (group.has_strays, group.saw_strays, key) = (1, 1, group.parent);
    }
    key
}

/// Removes a cgroup's entry. User space takes its commands when it hears of that.
#[inline(always)]
pub fn forget(key: Key) {
    let Some(&mut Group { job, command_names, .. }) = GROUPS.entry(key) else { return };
    if GROUPS.remove(key).is_ok() {
        Table::Cgroups.count(job, -1);
        Table::Commands.count(job, -i64::from(command_names));
    }
    if key == job {
        let _ = SHARES.remove(job);
    }
}
