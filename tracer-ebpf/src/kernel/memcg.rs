//! `struct mem_cgroup`, on cgroup v1 and v2 alike.

use tracer_common::{
    Key, MAX_NUMA_NODES,
    layout::{MAX_ZONES, Route},
    record::{CgroupPath, Counters},
};

use super::{
    LAYOUT, at, config, follow, fresh, has, layout, pages_to_bytes, push_name, read, read_str,
    walk::{MAX_CLIMB, Tree},
};

/// How many levels a climb toward the root follows.
pub const MAX_DEPTH: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Memcg(pub u64);

/// What is on the LRU lists of one cgroup, its children apart. These sizes are exact, whereas
/// those behind `memory.stat` are flushed only every few seconds.
pub struct Lists {
    /// Anonymous, tmpfs and locked pages.
    pub used: i64,
    pub cache: i64,
}

impl Memcg {
    /// Null for a cgroup without the memory controller, as in another v1 hierarchy.
    #[inline(always)]
    pub fn of_cgroup(cgroup: u64) -> Self {
        Self(read(cgroup + at!(cgroup_states) + 8 * layout!(memory_controller)))
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn key(self) -> Key {
        read(self.0 + at!(memcg_serial))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0 + at!(memcg_parent)))
    }

    #[inline(always)]
    pub fn root(self) -> Self {
        Self(memcg_root(self.0))
    }

    #[inline(always)]
    pub fn is_within(self, ancestor: Self) -> bool {
        memcg_is_within(self.0, ancestor.0) != 0
    }

    /// The next cgroup in the subtree of `root`. A removed cgroup stays in the tree for as long
    /// as pages are charged to it.
    #[inline(always)]
    pub fn next(self, root: u64, descend: bool) -> u64 {
        memcg_next(self.0, root, descend.into())
    }

    #[inline(always)]
    pub fn is_removed(self) -> bool {
        u64::from(read::<u32>(self.0 + at!(memcg_flags))) & layout!(css_online) == 0
    }

    #[inline(always)]
    fn folder(self) -> u64 {
        read(read::<u64>(self.0 + at!(memcg_cgroup)) + at!(cgroup_folder))
    }

    /// The start of its name, padded with NULs.
    #[inline(always)]
    pub fn name(self) -> [u64; 4] {
        // A plain zero would become a call to `memset`, which costs a frame.
        let mut name = [fresh(&0); 4];
        read_str(bytemuck::bytes_of_mut(&mut name), read(self.folder() + at!(folder_name)));
        name
    }

    /// A folder has attributes of its own only once they differ from root's defaults.
    #[inline(always)]
    pub fn is_roots(self) -> bool {
        let attributes: u64 = read(self.folder() + at!(folder_attributes));
        read::<u32>(attributes + at!(attributes_uid)) == 0
    }

    #[inline(always)]
    pub fn write_path(mut self, path: &mut CgroupPath) {
        (path.len, path.is_whole) = (0, 0);
        for _ in 0..MAX_DEPTH {
            let parent = self.parent();
            if parent.is_null() {
                path.is_whole = 1;
                break;
            }
            if !push_name(path, read(self.folder() + at!(folder_name))) {
                break;
            }
            self = parent;
        }
    }

    #[inline(always)]
    fn bytes(self, offset: u64) -> u64 {
        // "No limit" is as many pages as fit a signed number of bytes.
        let bytes = pages_to_bytes(read(self.0 + offset));
        if bytes >> 62 == 0 { bytes } else { u64::MAX }
    }

    #[inline(always)]
    pub fn usage(self) -> i64 {
        self.bytes(at!(memcg_usage)) as i64
    }

    #[inline(always)]
    pub fn max(self) -> u64 {
        self.bytes(at!(memcg_max))
    }

    /// The smallest limit on the way up.
    #[inline(always)]
    pub fn limit(self) -> u64 {
        memcg_limit(self.0)
    }

    #[inline(always)]
    pub fn write_counters(self, counters: &mut Counters) {
        counters.usage = self.bytes(at!(memcg_usage));
        counters.watermark = self.bytes(at!(memcg_watermark));
        counters.max = self.max();
        counters.high = if has!(memory_high) { self.bytes(at!(memcg_high)) } else { u64::MAX };
        counters.swap_usage = self.bytes(at!(memcg_swap_usage));
        counters.swap_watermark = self.bytes(at!(memcg_swap_watermark));
        counters.file_refaults = pages_to_bytes(self.statistic(&LAYOUT.memcg_refaults));
    }

    /// The buffers of network sockets. On cgroup v1 they are outside the limit, and this is 0.
    #[inline(always)]
    pub fn sockets(self) -> u64 {
        pages_to_bytes(self.statistic(&LAYOUT.memcg_sockets))
    }

    /// What its swapped pages take up in zswap, compressed.
    #[inline(always)]
    pub fn zswap(self) -> u64 {
        self.statistic(&LAYOUT.memcg_zswap)
    }

    /// As of the last flush, which comes every two seconds and before the kernel logs an OOM.
    #[inline(always)]
    fn statistic(self, route: &Route) -> u64 {
        if fresh(&route.offset) == 0 { 0 } else { read::<i64>(follow(self.0, route)).max(0) as u64 }
    }

    /// Whether the hierarchy is mounted with `memory_hugetlb_accounting`.
    #[inline(always)]
    pub fn charges_hugetlb(self) -> bool {
        let options: u32 = read(follow(read(self.0 + at!(memcg_cgroup)), &LAYOUT.hugetlb.options));
        u64::from(options) & layout!(hugetlb.accounting) != 0
    }

    /// The part of [`Lists::used`] that is locked. It may be files as well as anonymous memory.
    #[inline(always)]
    pub fn locked(self) -> i64 {
        pages_to_bytes(memcg_locked_pages(self.0)) as i64
    }

    #[inline(always)]
    pub fn lists(self) -> Lists {
        let pages: u64 = nodes(self.0).map(|node| node_pages(node)).sum();
        Lists {
            used: pages_to_bytes(pages >> 32) as i64,
            cache: pages_to_bytes(pages & 0xffff_ffff) as i64,
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memcg_next(at: u64, root: u64, descend: u64) -> u64 {
    let tree = Tree {
        parent: at!(memcg_parent),
        children: at!(memcg_children),
        sibling: at!(memcg_sibling),
    };
    // On cgroup v1 a user can nest cgroups without end, which must not hide those that follow.
    let level: u32 = read(read::<u64>(at + at!(memcg_cgroup)) + at!(cgroup_level));
    tree.next(at, root, descend != 0 && level < MAX_CLIMB)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memcg_root(mut memcg: u64) -> u64 {
    for _ in 0..MAX_DEPTH {
        match Memcg(memcg).parent() {
            Memcg(0) => break,
            Memcg(parent) => memcg = parent,
        }
    }
    memcg
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memcg_is_within(mut memcg: u64, ancestor: u64) -> u64 {
    for _ in 0..MAX_DEPTH {
        if memcg == 0 || memcg == ancestor {
            break;
        }
        memcg = Memcg(memcg).parent().0;
    }
    (memcg == ancestor).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memcg_limit(mut memcg: u64) -> u64 {
    let mut limit = u64::MAX;
    for _ in 0..MAX_DEPTH {
        if memcg == 0 {
            break;
        }
        limit = smaller(limit, Memcg(memcg).max());
        memcg = Memcg(memcg).parent().0;
    }
    limit
}

/// Keeps a branch out of a loop, where the verifier would follow both arms on every turn.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn smaller(a: u64, b: u64) -> u64 {
    a.min(b)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn memcg_locked_pages(memcg: u64) -> u64 {
    let unevictable =
        |node: u64, zone: u64| read::<u64>(node + at!(node_list_sizes) + 40 * zone + 32);
    nodes(memcg)
        .map(|node| (0..layout!(zones)).map(|zone| unevictable(node, zone)).sum::<u64>())
        .sum()
}

/// A cgroup's `mem_cgroup_per_node` for each NUMA node.
#[inline(always)]
fn nodes(memcg: u64) -> impl Iterator<Item = u64> {
    let count = (fresh(&config().numa_node_count) as usize).min(MAX_NUMA_NODES);
    config().numa_nodes[..count]
        .iter()
        .map(move |node| read(memcg + at!(memcg_nodes) + 8 * u64::from(fresh(node))))
}

/// The used pages in the high half, and the cache pages in the low.
///
/// A page is in one of two sets of counters, by whether the multi-gen LRU is switched on.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn node_pages(node: u64) -> u64 {
    let (mut used, mut cache) = (0, 0);
    let zones = layout!(zones);
    for zone in 0..zones {
        let [inactive_anon, active_anon, inactive_file, active_file, unevictable] =
            read::<[i64; 5]>(node + at!(node_list_sizes) + 40 * zone);
        used += inactive_anon + active_anon + unevictable;
        cache += inactive_file + active_file;
    }
    // A generation has a row of zones for anonymous pages, and one for files.
    for row in 0..2 * layout!(generations) {
        let sizes: [i64; MAX_ZONES] = read(node + layout!(node_generations) + 8 * zones * row);
        let pages: i64 = sizes.iter().take(zones as usize).sum();
        if row % 2 == 0 { used += pages } else { cache += pages }
    }
    (used.max(0) as u64) << 32 | cache.max(0) as u64
}
