//! Reads the scene of an OOM, and reports its victims.
//!
//! The kernel holds `oom_lock` throughout, so there is one OOM at a time. It also holds the
//! victim's task lock while it marks it, so the victim cannot yet have let go of its memory.

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap},
};
use bytemuck::{Pod, Zeroable};
use tracer_common::{
    STRIDE,
    record::{Kill, Oom, Stray, Tmpfs, full, occasion},
};

use crate::{
    groups::{refresh, report},
    kernel::{Dentry, Entries, MAX_DEPTH, Memcg, Mount, Task, copy, fresh, now, walker},
    output::{Urgency, send},
    processes::{entry_of, next_in_round, program_of, report_process, write_who},
    tracking::{GROUPS, is_job, job_of, nearest_tracked},
};

/// A thread's latest reclaim.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Reclaim {
    pub time: u64,
    pub full: u64,
    pub memcg: u64,
    pub numa_nodes: u64,
}

/// By thread.
#[map]
pub static RECLAIMS: LruHashMap<u32, Reclaim> = LruHashMap::with_max_entries(32_768, 0);

/// The latest OOM.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scene {
    oom: Oom,
    /// The cgroup that was full, or the root.
    full: u64,
    /// The trigger's thread and the time of its last reclaim, which together tell OOMs apart.
    trigger: u64,
    reclaimed_at: u64,
    /// The running sum of the files on one mount.
    in_files: u64,
    /// The address space and pid of the latest victim.
    pub victim_mm: u64,
    pub victim_pid: u64,
}

#[map]
static SCENE: Array<Scene> = Array::with_max_entries(1, 0);

/// The OOM that the current thread is still in, if it has had a victim.
#[inline(always)]
pub fn ongoing() -> Option<&'static mut Scene> {
    let (scene, trigger) = (SCENE.entry(0)?, Task::current());
    let reclaim = RECLAIMS.entry(trigger.tid())?;
    (scene.trigger == trigger.0 && scene.reclaimed_at == reclaim.time).then_some(scene)
}

/// Reports a victim, and before the first one of an OOM its scene.
#[inline(always)]
pub fn report_victim(victim: Task) {
    if ongoing().is_none() {
        begin(victim.0);
        read_scene(victim.0);
    }
    if let Some(scene) = SCENE.entry(0) {
        (scene.victim_mm, scene.victim_pid) = (victim.mm().0, victim.pid().into());
    }
    send_kill(victim.0, 0);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn begin(victim: u64) -> u64 {
    let (Some(scene), trigger) = (SCENE.entry(0), Task::current()) else { return 0 };
    scene.oom = Oom { id: now(), is_whole: 1, ..Oom::default() };
    (scene.trigger, scene.full) = (trigger.0, Task(victim).memcg().root().0);
    write_who(&mut scene.oom.trigger, trigger);
    trigger.write_name(&mut scene.oom.trigger_thread);
    let Some(reclaim) = RECLAIMS.entry(trigger.tid()) else { return 1 };
    scene.reclaimed_at = reclaim.time;
    let holds_victim = reclaim.memcg != 0 && Task(victim).memcg().is_within(Memcg(reclaim.memcg));
    if reclaim.full == full::CGROUP && !holds_victim {
        return 1;
    }
    (scene.oom.full, scene.oom.numa_nodes) = (reclaim.full, reclaim.numa_nodes);
    if reclaim.full == full::CGROUP {
        (scene.full, scene.oom.full_key) = (reclaim.memcg, Memcg(reclaim.memcg).key());
        Memcg(reclaim.memcg).write_counters(&mut scene.oom.counters);
        scene.oom.sockets = Memcg(reclaim.memcg).sockets();
        scene.oom.zswap = Memcg(reclaim.memcg).zswap();
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_scene(victim: u64) -> u64 {
    let (Some(scene), victim) = (SCENE.entry(0), Task(victim)) else { return 0 };
    let job = GROUPS.entry(job_of(nearest_tracked(victim.memcg().0)));
    let focus = job.map_or(scene.full, |job| job.memcg);
    let widest = if Memcg(scene.full).is_within(Memcg(focus)) { focus } else { scene.full };
    let whole = read_cgroups(widest, widest, now());
    scene.oom.is_whole &= u64::from(whole);
    read_holdings(victim.0, focus)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_holdings(victim: u64, focus: u64) -> u64 {
    let (Task(first), Mount(root)) = (Task(victim).leader(), Task(victim).root_mount());
    let whole = read_processes(first, first, focus);
    if let Some(scene) = SCENE.entry(0) {
        scene.oom.is_whole &= u64::from(whole);
    }
    read_mounts(root, root, Task(victim).uid().into()).into()
}

walker!(read_cgroups, read_some_cgroups, read_cgroup);
walker!(read_processes, read_some_processes, read_process);
walker!(read_mounts, read_some_mounts, read_mount);
walker!(add_files, add_some_files, add_file);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_cgroup(memcg: u64, root: u64, now: u64) -> u64 {
    let (Some(scene), memcg) = (SCENE.entry(0), Memcg(memcg)) else { return 0 };
    let (key, lists) = (memcg.key(), memcg.lists());
    if memcg.is_within(Memcg(scene.full)) {
        scene.oom.used += lists.used as u64;
        scene.oom.anon += (lists.used - memcg.locked()).max(0) as u64;
        scene.oom.cache += lists.cache as u64;
    }
    // The root has no counter of its own.
    if scene.oom.full != full::CGROUP {
        if memcg.0 == scene.full {
            scene.oom.counters.usage += (lists.used + lists.cache) as u64;
        } else if memcg.parent().0 == scene.full {
            scene.oom.counters.usage += memcg.usage().max(0) as u64;
        }
    }
    if GROUPS.entry(key).is_some() {
        refresh(key, now, 0, 0);
        scene.oom.is_whole &= report(key, occasion::OOM);
    } else if lists.used >= STRIDE as i64 {
        scene.oom.is_whole &= report_stray(memcg.0, lists.used as u64);
    }
    memcg.next(root, true)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_stray(memcg: u64, own: u64) -> u64 {
    let above = nearest_tracked(memcg);
    let sent = send(Urgency::Scene, job_of(above), |stray: &mut Stray| {
        (stray.above, stray.own, stray.is_removed) = (above, own, Memcg(memcg).is_removed().into());
        stray.job_depth = job_depth(memcg);
        Memcg(memcg).write_path(&mut stray.path);
    });
    sent.into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_process(task: u64, first: u64, focus: u64) -> u64 {
    let Some(scene) = SCENE.entry(0) else { return 0 };
    if Task(task).mm().0 != 0 && Task(task).memcg().is_within(Memcg(focus)) {
        scene.oom.is_whole &= report_process(task, occasion::OOM);
    }
    next_in_round(task, first)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_mount(mount: u64, root: u64, uid: u64) -> u64 {
    let (Some(scene), used) = (SCENE.entry(0), Mount(mount).tmpfs_bytes()) else { return 0 };
    if used >= STRIDE {
        scene.in_files = 0;
        let is_counted =
            Dentry::root_of(Mount(mount)).is_some_and(|Dentry(top)| add_files(top, top, uid));
        send(Urgency::Scene, 0, |tmpfs: &mut Tmpfs| {
            (tmpfs.used, tmpfs.in_files) =
                (used, if is_counted { fresh(&scene.in_files) } else { used });
            Mount(mount).write_path(&mut tmpfs.path);
        });
    }
    Mount(mount).next(root)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_file(dentry: u64, root: u64, uid: u64) -> u64 {
    let Some(scene) = SCENE.entry(0) else { return 0 };
    scene.in_files += Dentry(dentry).bytes_of(uid as u32);
    Dentry(dentry).next(root)
}

/// How deep the folder of the job lies that a cgroup belongs to, or 0. This holds even for a job
/// that found no room among the tracked.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn job_depth(mut memcg: u64) -> u64 {
    let mut depth = 0;
    for _ in 0..MAX_DEPTH {
        if memcg == 0 {
            break;
        }
        depth = deepen(depth, memcg);
        memcg = Memcg(memcg).parent().0;
    }
    depth.saturating_sub(1)
}

/// Counts the cgroups from the topmost job seen so far up to this one.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn deepen(depth: u64, memcg: u64) -> u64 {
    if is_job(memcg) != 0 { 1 } else { depth + u64::from(depth != 0) }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_kill(victim: u64, died_with: u64) -> u64 {
    let (Some(scene), victim) = (SCENE.entry(0), Task(victim)) else { return 0 };
    let job = job_of(nearest_tracked(victim.memcg().0));
    let sent = send(Urgency::Kill, job, |kill: &mut Kill| {
        copy(&mut kill.oom, &scene.oom);
        write_who(&mut kill.victim, victim);
        write_who(&mut kill.parent, victim.parent());
        let mm = victim.mm();
        (kill.anon, kill.shmem, kill.file) = (mm.anon(), mm.shmem(), mm.file());
        (kill.swap, kill.page_tables, kill.died_with) = (mm.swap(), mm.page_tables(), died_with);
        (kill.job_depth, kill.limit) = (job_depth(victim.memcg().0), victim.memcg().limit());
        kill.peak = entry_of(victim).map_or(0, |process| process.peak);
        kill.image.args_len = 0;
        if let Some(process) = program_of(victim) {
            copy(&mut kill.image, &process.image);
        }
        mm.write_executable(&mut kill.image);
        victim.memcg().write_path(&mut kill.victim_path);
        Memcg(scene.full).write_path(&mut kill.full_path);
    });
    sent.into()
}
