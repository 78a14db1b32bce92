//! Finds the kernel's layout in its BTF. Every choice here is by what BTF shows, not by version.

#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use oomtrace_core::event::Text;
use tracer_common::layout::{
    Hugetlb, LISTS, Layout, MAX_ZONES, Member, RSS_COUNTERS, Route, resolve,
};

use super::btf::Btf;

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// What the probes need to know of this kernel.
pub struct Support {
    pub layout: Layout,
    /// Whether it may preempt a program on a tracepoint, so that each is attached twice.
    pub has_twins: bool,
    /// What it keeps the probes from measuring.
    pub notes: Vec<Text>,
}

/// With `levels_by_headroom`, it is as if the kernel did not show which limit a reclaim is for.
pub fn read_kernel(levels_by_headroom: bool) -> Result<Support> {
    let bytes = std::fs::read(KERNEL_BTF).ok().with_context(|| {
        format!("cannot read {KERNEL_BTF}: boot a kernel built with CONFIG_DEBUG_INFO_BTF, such as that of RHEL 8.5 or Debian 11 and later")
    })?;
    let btf = Btf::parse(&bytes).with_context(|| format!("cannot parse {KERNEL_BTF}"))?;
    let mut support = examine(&btf)?;
    if levels_by_headroom && support.layout.has.reclaim_target != 0 {
        support.layout.has.reclaim_target = 0;
        support
            .notes
            .push("The limit with the least room is named as the one that was full".into());
    }
    Ok(support)
}

fn examine(btf: &Btf) -> Result<Support> {
    let mut search = Search { btf, lacks: Vec::new(), losses: Vec::new() };
    let layout = search.layout();
    let Search { lacks, losses, .. } = search;
    ensure!(
        lacks.is_empty(),
        "this kernel is not supported, for it lacks {}: report this, with the output of uname -a",
        lacks.join(", ")
    );
    let note = |(member, loss)| format!("This kernel has no {member}, so {loss}").into();
    Ok(Support {
        layout,
        // Since Linux 7.0 tracepoints run under this guard, and no longer with preemption off.
        has_twins: btf.has_typedef("class_srcu_fast_notrace_t"),
        notes: losses.into_iter().map(note).collect(),
    })
}

/// It goes on past what is missing, so that all of that can be told at once.
struct Search<'a> {
    btf: &'a Btf<'a>,
    /// What the probes cannot do without.
    lacks: Vec<String>,
    /// For each feature that is off, the first member that it misses and what is lost with it.
    losses: Vec<(&'static str, &'static str)>,
}

impl Search<'_> {
    fn layout(&mut self) -> Layout {
        let (at, has) = resolve(|member, loss| self.offset(member, loss));
        self.check_order("lru_list", &LISTS);
        self.check_order("", &RSS_COUNTERS);
        let begins_with_css = self.btf.find("mem_cgroup.css").is_some_and(|(at, _)| at == 0);
        self.require(begins_with_css.then_some(()), "css at the start of mem_cgroup");
        let zones = self.constant("zone_type", "__MAX_NR_ZONES");
        let has_few_zones = zones as usize <= MAX_ZONES;
        self.require(has_few_zones.then_some(()), &format!("a limit of {MAX_ZONES} zones"));

        // Since Linux 6.2 a process's counters are per CPU.
        let per_cpu = || self.btf.find("percpu_counter").zip(self.btf.find("percpu_counter.count"));
        let rss = match self.btf.find("mm_struct.rss_stat.count") {
            Some(_) => Some((8, 0)),
            None => per_cpu().map(|((_, size), (offset, _))| (size, offset)),
        };
        let (rss_size, rss_value) = self.require(rss, "percpu_counter.count");
        // Two rows of zones make a generation, whether BTF shows the array flat or nested.
        let (node_generations, size) =
            self.btf.find("mem_cgroup_per_node.lruvec.lrugen.nr_pages").unwrap_or_default();
        // RHEL 8 had no room to widen it in place.
        let exec_id =
            self.route(&["task_struct.self_exec_id", "task_struct.task_struct_rh->self_exec_id"]);
        Layout {
            at,
            has,
            task_exec_id: self.require(exec_id, "task_struct.self_exec_id").0,
            memcg_refaults: self.refaults(),
            memcg_sockets: self.statistic("MEMCG_SOCK").unwrap_or_default(),
            memcg_zswap: self.statistic("MEMCG_ZSWAP_B").unwrap_or_default(),
            hugetlb: self.hugetlb().unwrap_or_default(),
            node_generations,
            generations: size.checked_div(2 * 8 * zones).unwrap_or(0),
            zones,
            rss_size,
            rss_value,
            memory_controller: self.constant("cgroup_subsys_id", "memory_cgrp_id"),
            css_online: self.constant("", "CSS_ONLINE"),
        }
    }

    /// The probes read this count because `memory.stat` on cgroup v1 long lacked it.
    fn refaults(&mut self) -> Route {
        let index = ["WORKINGSET_REFAULT_FILE", "WORKINGSET_REFAULT"]
            .iter()
            .find_map(|name| self.btf.constant("node_stat_item", name));
        let count = self.btf.constant("memcg_stat_item", "MEMCG_NR_STAT");
        match (self.statistics(), index, count) {
            (Some((array, size)), Some(index), Some(count)) if size == 8 * count => {
                Route { offset: array.offset + 8 * index, ..array }
            }
            // From Linux 6.10 the array leaves items out, and `memory.stat` has this one.
            (Some((Route { pointers: 1, .. }, _)), Some(_), _) => Route::default(),
            _ => {
                let loss = "on cgroup v1 a job that thrashes its cache may not be reported";
                self.losses.push(("count of refaults in mem_cgroup.vmstats", loss));
                Route::default()
            }
        }
    }

    fn statistics(&self) -> Option<(Route, u32)> {
        self.route(&["mem_cgroup.vmstats->state", "mem_cgroup.vmstats.state", "mem_cgroup.vmstats"])
    }

    /// The items of this enum end the array, whichever others a kernel leaves out before them.
    fn statistic(&self, item: &str) -> Option<Route> {
        let constant = |name| self.btf.constant("memcg_stat_item", name);
        let from_the_end = constant("MEMCG_NR_STAT")?.checked_sub(constant(item)?)?;
        let (array, size) = self.statistics()?;
        Some(Route { offset: array.offset + size.checked_sub(8 * from_the_end)?, ..array })
    }

    fn hugetlb(&self) -> Option<Hugetlb> {
        Some(Hugetlb {
            mm_usage: self.btf.find("mm_struct.hugetlb_usage")?.0,
            options: self.btf.route("cgroup.root->flags")?.0,
            accounting: self.btf.constant("", "CGRP_ROOT_MEMORY_HUGETLB_ACCOUNTING")?,
        })
    }

    fn offset(&mut self, member: Member, loss: Option<&'static str>) -> Option<u32> {
        let found = member.iter().find_map(|path| self.btf.find(path)).map(|(offset, _)| offset);
        match loss {
            None => return Some(self.require(found, member[0])),
            Some(loss) if found.is_none() && self.losses.iter().all(|known| known.1 != loss) => {
                self.losses.push((member[0], loss));
            }
            Some(_) => {}
        }
        found
    }

    fn route(&self, member: Member) -> Option<(Route, u32)> {
        member.iter().find_map(|path| self.btf.route(path))
    }

    fn constant(&mut self, name: &str, member: &str) -> u32 {
        self.require(self.btf.constant(name, member), member)
    }

    fn check_order(&mut self, name: &str, members: &[&str]) {
        for (value, member) in (0..).zip(members) {
            let found = self.btf.constant(name, member).filter(|found| *found == value);
            self.require(found, &format!("{member} = {value}"));
        }
    }

    fn require<T: Default>(&mut self, found: Option<T>, what: &str) -> T {
        found.unwrap_or_else(|| {
            self.lacks.push(what.into());
            T::default()
        })
    }
}
