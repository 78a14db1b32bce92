//! The layouts of real kernels, each sketched as far as it differs from the others.

use super::*;
use crate::trace::probe::btf::sketch::Sketch;

const STATISTICS: u32 = 40;
const REFAULTS: u32 = 11;
const EXEC_ID: (&str, u32) = ("task_struct.self_exec_id", 1);
const VMSTATS: (&str, u32) = ("mem_cgroup.vmstats->state", STATISTICS);

/// A kernel whose structs begin with `own`, and that has all else but `missing`.
fn kernel(own: &[(&'static str, u32)], missing: &[&str]) -> Result<Support> {
    let mut sketch = Sketch::default();
    // This makes `css` the first member, of six words.
    sketch.members.push(("mem_cgroup.css.cgroup", 1));
    sketch.members.extend(own);
    sketch.members.push(("mm_struct.rss_stat.count", 4));
    resolve(|member, _| {
        sketch.members.push((member[0], 1));
        None
    });
    let order = |name, members: &'static [&str]| {
        members.iter().zip(0..).map(move |(member, value)| (name, *member, value))
    };
    sketch.constants.extend(order("lru_list", &LISTS).chain(order("", &RSS_COUNTERS)));
    sketch.constants.extend([
        ("zone_type", "__MAX_NR_ZONES", 5),
        ("cgroup_subsys_id", "memory_cgrp_id", 4),
        ("", "CSS_ONLINE", 2),
        ("node_stat_item", "WORKINGSET_REFAULT_FILE", REFAULTS),
        ("memcg_stat_item", "MEMCG_SOCK", STATISTICS - 6),
        ("memcg_stat_item", "MEMCG_NR_STAT", STATISTICS),
    ]);
    sketch.members.retain(|(path, _)| !missing.contains(path));
    sketch.constants.retain(|(_, name, _)| !missing.contains(name));
    examine(&Btf::parse(&sketch.btf()).unwrap())
}

#[test]
fn rhel_8_10_keeps_the_exec_id_and_the_statistics_behind_pointers() {
    let own = [
        ("task_struct.rh_reserved_self_exec_id", 1),
        ("task_struct.task_struct_rh->posix_cputimers", 10),
        ("task_struct.task_struct_rh->self_exec_id", 1),
        VMSTATS,
    ];
    let Support { layout, notes, .. } = kernel(&own, &[]).unwrap();
    assert_eq!(layout.task_exec_id, Route { pointers: 1, pointer: 8, offset: 80 });
    assert_eq!(layout.memcg_refaults, Route { pointers: 1, pointer: 48, offset: 8 * REFAULTS });
    assert!(notes.is_empty(), "{notes:?}");
}

#[test]
fn linux_5_10_and_5_15_keep_both_in_place() {
    for statistics in ["mem_cgroup.vmstats", "mem_cgroup.vmstats.state"] {
        let own = [("task_struct.state", 2), EXEC_ID, (statistics, STATISTICS)];
        let Support { layout, notes, .. } = kernel(&own, &[]).unwrap();
        assert_eq!(layout.task_exec_id, Route { offset: 16, ..Route::default() });
        assert_eq!(layout.memcg_refaults, Route { offset: 48 + 8 * REFAULTS, ..Route::default() });
        assert!(notes.is_empty(), "{notes:?}");
    }
}

#[test]
fn of_statistics_that_leave_items_out_only_the_last_are_read() {
    let Support { layout, notes, .. } = kernel(&[EXEC_ID, (VMSTATS.0, 31)], &[]).unwrap();
    assert_eq!((layout.memcg_refaults, notes), (Route::default(), Vec::new()));
    assert_eq!(layout.memcg_sockets, Route { pointers: 1, pointer: 48, offset: 8 * (31 - 6) });
    assert_eq!((layout.memcg_zswap, layout.hugetlb), Default::default());
}

#[test]
fn what_only_one_feature_needs_turns_that_feature_off_with_one_note() {
    let missing = ["super_block.s_fs_info", "shmem_sb_info.used_blocks.count"];
    let Support { layout, notes, .. } = kernel(&[EXEC_ID], &missing).unwrap();
    assert_eq!((layout.has.tmpfs_mounts, layout.has.executable), (0, 1));
    let expected = [
        "This kernel has no super_block.s_fs_info, so the tmpfs mounts that hold files are not named",
        "This kernel has no count of refaults in mem_cgroup.vmstats, so on cgroup v1 a job that \
         thrashes its cache may not be reported",
    ];
    assert_eq!(notes, expected.map(Text::from));
}

#[test]
fn an_unsupported_kernel_is_told_all_that_it_lacks() {
    let missing = ["task_struct.tgid", "cred.uid", "LRU_ACTIVE_FILE", "__MAX_NR_ZONES"];
    let error = kernel(&[VMSTATS], &missing).err().unwrap().to_string();
    let lacks = "it lacks task_struct.tgid, cred.uid, LRU_ACTIVE_FILE = 3, __MAX_NR_ZONES, \
                 task_struct.self_exec_id:";
    assert!(error.contains(lacks), "{error}");
}
