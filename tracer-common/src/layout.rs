//! Where the running kernel keeps what the probes read. Rust has no CO-RE, so the loader looks
//! these up in the kernel's BTF and hands them over as a read-only global.

use bytemuck::{Pod, Zeroable};

/// A member, as `struct.member.member`, under each name that kernels have had for it.
pub type Member = &'static [&'static str];

macro_rules! offsets {
    ($($field:ident: $($path:literal)|+,)*) => {
        /// The offsets of members that every supported kernel has.
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct Offsets {
            $(pub $field: u32,)*
        }

        impl Offsets {
            pub fn resolve<E>(find: impl Fn(Member) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($field: find(&[$($path),+])?,)* })
            }
        }
    };
}

offsets! {
    task_tid: "task_struct.pid",
    task_pid: "task_struct.tgid",
    task_name: "task_struct.comm",
    task_leader: "task_struct.group_leader",
    task_parent: "task_struct.real_parent",
    task_list: "task_struct.tasks",
    task_start: "task_struct.start_boottime" | "task_struct.real_start_time",
    task_exec_id: "task_struct.self_exec_id",
    task_exit_code: "task_struct.exit_code",
    task_runtime: "task_struct.se.sum_exec_runtime",
    task_faults: "task_struct.min_flt",
    task_cred: "task_struct.real_cred",
    task_signal: "task_struct.signal",
    task_mm: "task_struct.mm",
    task_fs: "task_struct.fs",
    task_cgroups: "task_struct.cgroups",
    task_reclaim_state: "task_struct.reclaim_state",
    task_mems_allowed: "task_struct.mems_allowed",
    cred_uid: "cred.uid",
    signal_live: "signal_struct.live",
    signal_threads: "signal_struct.nr_threads",
    signal_flags: "signal_struct.flags",
    signal_exit_code: "signal_struct.group_exit_code",
    siginfo_code: "kernel_siginfo.si_code" | "siginfo.si_code",
    mm_rss: "mm_struct.rss_stat",
    mm_page_tables: "mm_struct.pgtables_bytes",
    mm_executable: "mm_struct.exe_file",
    mm_arg_start: "mm_struct.arg_start",
    mm_arg_end: "mm_struct.arg_end",
    mm_env_start: "mm_struct.env_start",
    mm_env_end: "mm_struct.env_end",
    file_path: "file.f_path",
    fs_root: "fs_struct.root",
    path_mount: "path.mnt",
    path_dentry: "path.dentry",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    mount_vfs: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_super: "mount.mnt.mnt_sb",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",
    mount_children: "mount.mnt_mounts",
    mount_sibling: "mount.mnt_child",
    super_magic: "super_block.s_magic",
    super_info: "super_block.s_fs_info",
    tmpfs_used_pages: "shmem_sb_info.used_blocks.count",
    css_set_states: "css_set.subsys",
    cgroup_states: "cgroup.subsys",
    cgroup_folder: "cgroup.kn",
    folder_name: "kernfs_node.name",
    folder_attributes: "kernfs_node.iattr",
    attributes_uid: "kernfs_iattrs.ia_uid" | "kernfs_iattrs.ia_iattr.ia_uid",
    memcg_cgroup: "mem_cgroup.css.cgroup",
    memcg_parent: "mem_cgroup.css.parent",
    memcg_children: "mem_cgroup.css.children",
    memcg_sibling: "mem_cgroup.css.sibling",
    memcg_serial: "mem_cgroup.css.serial_nr",
    memcg_flags: "mem_cgroup.css.flags",
    memcg_usage: "mem_cgroup.memory.usage",
    memcg_watermark: "mem_cgroup.memory.watermark",
    memcg_max: "mem_cgroup.memory.max",
    memcg_high: "mem_cgroup.memory.high" | "mem_cgroup.high",
    memcg_swap_usage: "mem_cgroup.swap.usage",
    memcg_swap_watermark: "mem_cgroup.swap.watermark",
    memcg_nodes: "mem_cgroup.nodeinfo",
    node_list_sizes: "mem_cgroup_per_node.lru_zone_size",
    scan_target: "scan_control.target_mem_cgroup",
    scan_nodes: "scan_control.nodemask",
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    pub at: Offsets,
    /// The offset of `reclaim_state` in `scan_control`, or 0 where it is not kept there.
    pub scan_reclaim_state: u32,
    /// The offset of the multi-gen LRU's sizes in `mem_cgroup_per_node`.
    pub node_generations: u32,
    /// How many generations it has, or 0 on a kernel without it.
    pub generations: u32,
    pub zones: u32,
    /// The size of one of a process's counters, and the offset of its value within it.
    pub rss_size: u32,
    pub rss_value: u32,
    /// The offset of the count of file refaults in `mem_cgroup`, or 0 where it is not kept there.
    pub memcg_refaults: u32,
    pub memory_controller: u32,
    pub css_online: u32,
}

/// The values of `enum lru_list`, which the loader checks.
pub const LISTS: [&str; 5] = [
    "LRU_INACTIVE_ANON",
    "LRU_ACTIVE_ANON",
    "LRU_INACTIVE_FILE",
    "LRU_ACTIVE_FILE",
    "LRU_UNEVICTABLE",
];
/// A process's counters in their order, which the loader checks.
pub const RSS_COUNTERS: [&str; 4] =
    ["MM_FILEPAGES", "MM_ANONPAGES", "MM_SWAPENTS", "MM_SHMEMPAGES"];
pub const MAX_ZONES: usize = 6;
