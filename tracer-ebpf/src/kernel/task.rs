//! Threads and address spaces.

use tracer_common::{Name, block::Times, record::Image};

use super::{
    LAYOUT, Memcg, Mount, at, current_task, files::write_file_path, follow, has, layout,
    pages_to_bytes, read, read_str, read_user,
};

/// A thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        Self(current_task())
    }

    #[inline(always)]
    fn get<T: bytemuck::Pod>(self, offset: u64) -> T {
        read(self.0 + offset)
    }

    #[inline(always)]
    fn signal<T: bytemuck::Pod>(self, offset: u64) -> T {
        read(self.get::<u64>(at!(task_signal)) + offset)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.get(at!(task_tid))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.get(at!(task_pid))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        read(self.get::<u64>(at!(task_cred)) + at!(cred_uid))
    }

    #[inline(always)]
    pub fn write_name(self, name: &mut Name) {
        *name = [0; 16];
        read_str(name, self.0 + at!(task_name));
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.get(at!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.get(at!(task_parent)))
    }

    /// For a leader, the next process in the ring of all processes.
    #[inline(always)]
    pub fn next_process(self) -> Option<Self> {
        let link: u64 = self.get(at!(task_list));
        (link != 0).then(|| Self(link - at!(task_list)))
    }

    /// When its process was forked.
    #[inline(always)]
    pub fn start(self) -> u64 {
        self.leader().get(at!(task_start))
    }

    /// A fork inherits this number, and an exec raises it.
    #[inline(always)]
    pub fn exec_id(self) -> u32 {
        read::<u64>(follow(self.0, &LAYOUT.task_exec_id)) as u32
    }

    /// Whether it runs the program that it got from its parent.
    #[inline(always)]
    pub fn is_fork(self) -> bool {
        self.exec_id() == self.parent().exec_id()
    }

    #[inline(always)]
    pub fn cpu_ns(self) -> u64 {
        self.get(at!(task_runtime))
    }

    #[inline(always)]
    pub fn times(self) -> Times {
        Times {
            tid: self.tid().into(),
            user: self.get(at!(task_user_time)),
            system: self.get(at!(task_system_time)),
        }
    }

    #[inline(always)]
    pub fn faults(self) -> u64 {
        self.get(at!(task_faults))
    }

    /// The threads of its process that have not begun to exit.
    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        self.signal(at!(signal_live))
    }

    /// The threads of its process that have not been reaped.
    #[inline(always)]
    pub fn threads(self) -> u32 {
        self.signal(at!(signal_threads))
    }

    /// What `wait` will say of its process.
    #[inline(always)]
    pub fn exit_status(self) -> u32 {
        const SIGNAL_GROUP_EXIT: u32 = 4;
        if self.signal::<u32>(at!(signal_flags)) & SIGNAL_GROUP_EXIT != 0 {
            self.signal(at!(signal_exit_code))
        } else {
            self.leader().get(at!(task_exit_code))
        }
    }

    /// The most that its process, or a program before it, has had resident. It is final at an exit.
    #[inline(always)]
    pub fn max_rss(self) -> u64 {
        let signal: u64 = self.get(at!(task_signal));
        if has!(exit_sizes) { pages_to_bytes(read(signal + at!(signal_max_rss))) } else { 0 }
    }

    /// Its `ulimit -v`, if it has one.
    #[inline(always)]
    pub fn address_limit(self) -> Option<u64> {
        const RLIMIT_AS: u64 = 9;
        let limits = self.get::<u64>(at!(task_signal)) + at!(signal_limits);
        Some(read(limits + 16 * RLIMIT_AS))
            .filter(|&limit| has!(address_limit) && limit != u64::MAX)
    }

    #[inline(always)]
    pub fn mm(self) -> Mm {
        Mm(self.get(at!(task_mm)))
    }

    /// The reserved huge pages that its process maps, if they count toward limits.
    #[inline(always)]
    pub fn charged_hugetlb(self) -> u64 {
        if layout!(hugetlb.accounting) == 0 {
            return 0;
        }
        let pages: u64 = read(self.mm().0 + layout!(hugetlb.mm_usage));
        if pages != 0 && self.memcg().charges_hugetlb() { pages_to_bytes(pages) } else { 0 }
    }

    #[inline(always)]
    pub fn memcg(self) -> Memcg {
        let states = self.get::<u64>(at!(task_cgroups)) + at!(css_set_states);
        Memcg(read(states + 8 * layout!(memory_controller)))
    }

    /// Null on a kernel whose mounts cannot be listed.
    #[inline(always)]
    pub fn root_mount(self) -> Mount {
        if !has!(tmpfs_mounts) {
            return Mount(0);
        }
        Mount::of_path(self.get::<u64>(at!(task_fs)) + at!(fs_root))
    }

    /// Its `scan_control` during a reclaim. None on kernels where `reclaim_state` is not inside
    /// that struct.
    #[inline(always)]
    fn scan(self) -> Option<u64> {
        let state: u64 = self.get(at!(task_reclaim_state));
        (has!(reclaim_target) && state != 0).then(|| state - at!(scan_reclaim_state))
    }

    /// The cgroup whose limit forced its reclaim.
    #[inline(always)]
    pub fn reclaim_target(self) -> Option<Memcg> {
        Some(Memcg(read(self.scan()? + at!(scan_target))))
    }

    /// The NUMA nodes that its cpuset and its memory policy allow its reclaim.
    #[inline(always)]
    pub fn reclaim_nodes(self) -> u64 {
        let policy = self.scan().map_or(0, |scan| read(scan + at!(scan_nodes)));
        self.get::<u64>(at!(task_mems_allowed)) & if policy == 0 { u64::MAX } else { read(policy) }
    }

    /// The `si_code` of a signal's information.
    #[inline(always)]
    pub fn signal_code(info: u64) -> i32 {
        read(info + at!(siginfo_code))
    }
}

/// An address space. Null for a kernel thread, and on older kernels by the time of an exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mm(pub u64);

impl Mm {
    #[inline(always)]
    fn counter(self, index: u64) -> u64 {
        let pages: i64 =
            read(self.0 + at!(mm_rss) + index * layout!(rss_size) + layout!(rss_value));
        // A per-CPU counter can be below zero until its CPUs are summed.
        pages_to_bytes((pages & !(pages >> 63)) as u64)
    }

    #[inline(always)]
    pub fn file(self) -> u64 {
        self.counter(0)
    }

    #[inline(always)]
    pub fn anon(self) -> u64 {
        self.counter(1)
    }

    #[inline(always)]
    pub fn swap(self) -> u64 {
        self.counter(2)
    }

    #[inline(always)]
    pub fn shmem(self) -> u64 {
        self.counter(3)
    }

    /// The part of [`Self::data`] that has pages, in memory or in swap.
    #[inline(always)]
    pub fn touched(self) -> u64 {
        self.anon() + self.swap()
    }

    /// Its private writable mappings but for the first thread's stack, touched or not.
    #[inline(always)]
    pub fn data(self) -> Option<u64> {
        (has!(blocks)).then(|| pages_to_bytes(read(self.0 + at!(mm_data))))
    }

    #[inline(always)]
    pub fn page_tables(self) -> u64 {
        read(self.0 + at!(mm_page_tables))
    }

    /// The address and length of the arguments.
    #[inline(always)]
    pub fn args(self) -> (u64, u64) {
        if has!(arguments) { self.range(at!(mm_arg_start), at!(mm_arg_end)) } else { (0, 0) }
    }

    /// The address and length of the environment.
    #[inline(always)]
    pub fn environment(self) -> (u64, u64) {
        if has!(environment) { self.range(at!(mm_env_start), at!(mm_env_end)) } else { (0, 0) }
    }

    #[inline(always)]
    fn range(self, start: u64, end: u64) -> (u64, u64) {
        let start: u64 = read(self.0 + start);
        (start, read::<u64>(self.0 + end).wrapping_sub(start))
    }

    #[inline(always)]
    pub fn write_executable(self, image: &mut Image) {
        let file = if has!(executable) { read(self.0 + at!(mm_executable)) } else { 0 };
        let path = file + at!(file_path);
        write_file_path(&mut image.executable, Mount::of_path(path), read(path + at!(path_dentry)));
    }

    /// Only the current process's arguments are within reach.
    #[inline(always)]
    pub fn write_args(self, image: &mut Image) {
        let (start, len) = self.args();
        image.args_len = if read_user(&mut image.args, start, len) { len } else { 0 };
    }
}
