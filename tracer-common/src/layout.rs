//! Where the running kernel keeps what the probes read. Rust has no CO-RE, so the loader looks
//! these up in the kernel's BTF and hands them over as a read-only global.

use bytemuck::{Pod, Zeroable};

/// A member, as `struct.member.member`, under each name that kernels have had for it.
pub type Member = &'static [&'static str];

macro_rules! offsets {
    (
        required { $($field:ident: $($path:literal)|+,)* }
        $(
            $feature:ident, or $loss:literal {
                $($optional:ident: $($optional_path:literal)|+,)*
            }
        )*
    ) => {
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct Offsets {
            $(pub $field: u32,)*
            $($(pub $optional: u32,)*)*
        }

        /// 1 for each feature whose members the kernel has.
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct Features {
            $(pub $feature: u32,)*
        }

        /// Asks for each member. With one that only a feature needs, `find` is told what is lost
        /// without it.
        pub fn resolve(
            mut find: impl FnMut(Member, Option<&'static str>) -> Option<u32>,
        ) -> (Offsets, Features) {
            let mut has = Features { $($feature: 1,)* };
            let offsets = Offsets {
                $($field: find(&[$($path),+], None).unwrap_or(0),)*
                $($($optional: find(&[$($optional_path),+], Some($loss)).unwrap_or_else(|| {
                    has.$feature = 0;
                    0
                }),)*)*
            };
            (offsets, has)
        }
    };
}

offsets! {
    required {
        task_tid: "task_struct.pid",
        task_pid: "task_struct.tgid",
        task_name: "task_struct.comm",
        task_leader: "task_struct.group_leader",
        task_parent: "task_struct.real_parent",
        task_list: "task_struct.tasks",
        task_start: "task_struct.start_boottime" | "task_struct.real_start_time",
        task_exit_code: "task_struct.exit_code",
        task_runtime: "task_struct.se.sum_exec_runtime",
        task_faults: "task_struct.min_flt",
        task_cred: "task_struct.real_cred",
        task_signal: "task_struct.signal",
        task_mm: "task_struct.mm",
        task_cgroups: "task_struct.cgroups",
        task_mems_allowed: "task_struct.mems_allowed",
        cred_uid: "cred.uid",
        signal_live: "signal_struct.live",
        signal_threads: "signal_struct.nr_threads",
        signal_flags: "signal_struct.flags",
        signal_exit_code: "signal_struct.group_exit_code",
        siginfo_code: "kernel_siginfo.si_code" | "siginfo.si_code",
        mm_rss: "mm_struct.rss_stat",
        mm_page_tables: "mm_struct.pgtables_bytes",
        path_mount: "path.mnt",
        dentry_parent: "dentry.d_parent",
        dentry_name: "dentry.d_name.name",
        mount_vfs: "mount.mnt",
        mount_root: "mount.mnt.mnt_root",
        mount_parent: "mount.mnt_parent",
        mount_point: "mount.mnt_mountpoint",
        css_set_states: "css_set.subsys",
        cgroup_states: "cgroup.subsys",
        cgroup_level: "cgroup.level",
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
        memcg_swap_usage: "mem_cgroup.swap.usage",
        memcg_swap_watermark: "mem_cgroup.swap.watermark",
        memcg_nodes: "mem_cgroup.nodeinfo",
        node_list_sizes: "mem_cgroup_per_node.lru_zone_size",
    }
    reclaim_target, or "the limit with the least room is named as the one that was full" {
        task_reclaim_state: "task_struct.reclaim_state",
        scan_reclaim_state: "scan_control.reclaim_state",
        scan_target: "scan_control.target_mem_cgroup",
        scan_nodes: "scan_control.nodemask",
    }
    arguments, or "commands are given without their arguments" {
        mm_arg_start: "mm_struct.arg_start",
        mm_arg_end: "mm_struct.arg_end",
    }
    environment, or "the names, array ids and requests of jobs are not known" {
        mm_env_start: "mm_struct.env_start",
        mm_env_end: "mm_struct.env_end",
    }
    executable, or "programs are given without their paths" {
        mm_executable: "mm_struct.exe_file",
        file_path: "file.f_path",
        path_dentry: "path.dentry",
    }
    tmpfs_mounts, or "the tmpfs mounts that hold files are not named" {
        task_fs: "task_struct.fs",
        fs_root: "fs_struct.root",
        mount_super: "mount.mnt.mnt_sb",
        mount_children: "mount.mnt_mounts",
        mount_sibling: "mount.mnt_child",
        super_magic: "super_block.s_magic",
        super_info: "super_block.s_fs_info",
        tmpfs_used_pages: "shmem_sb_info.used_blocks.count",
    }
    blocks, or "a kill does not show how large a block was being filled" {
        mm_data: "mm_struct.data_vm",
task_user_time: "task_struct.utime",
task_system_time: "task_struct.stime",
    }
    exit_sizes, or "mapped files that were already cached are left out of the advice" {
        signal_max_rss: "signal_struct.maxrss",
    }
    address_limit, or "a failure under ulimit -v is not named as such" {
        signal_limits: "signal_struct.rlim",
    }
    tmpfs_files, or "shared memory on a tmpfs mount is taken for files" {
        dentry_children: "dentry.d_children" | "dentry.d_subdirs",
        dentry_sibling: "dentry.d_sib" | "dentry.d_child",
        dentry_inode: "dentry.d_inode",
        inode_links: "inode.i_nlink",
        inode_blocks: "inode.i_blocks",
        inode_uid: "inode.i_uid",
    }
    memory_high, or "a job that crawls against memory.high is not reported" {
        memcg_high: "mem_cgroup.memory.high" | "mem_cgroup.high",
    }
}

/// The way to a member that some kernels keep behind a pointer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Route {
    /// How many pointers it crosses, 0 or 1, and the offset of that pointer.
    pub pointers: u32,
    pub pointer: u32,
    pub offset: u32,
}

/// All zeroes on a kernel that cannot charge reserved huge pages to a cgroup.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Hugetlb {
    /// The offset in `mm_struct` of how many it maps.
    pub mm_usage: u32,
    /// From `cgroup` to the options that its hierarchy was mounted with, and the one that counts.
    pub options: Route,
    pub accounting: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    pub at: Offsets,
    pub has: Features,
    pub task_exec_id: Route,
    /// From `mem_cgroup` to three of its statistics. The offset is 0 where there is no way.
    pub memcg_refaults: Route,
    pub memcg_sockets: Route,
    pub memcg_zswap: Route,
    pub hugetlb: Hugetlb,
    /// The offset of the multi-gen LRU's sizes in `mem_cgroup_per_node`.
    pub node_generations: u32,
    /// How many generations it has, or 0 on a kernel without it.
    pub generations: u32,
    pub zones: u32,
    /// The size of one of a process's counters, and the offset of its value within it.
    pub rss_size: u32,
    pub rss_value: u32,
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
