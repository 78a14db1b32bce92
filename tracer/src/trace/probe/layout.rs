//! Finds the kernel's layout in its BTF. Every choice here is by what BTF shows, not by version.

use anyhow::{Context, Result, ensure};
use oomtrace_core::event::Text;
use tracer_common::layout::{LISTS, Layout, MAX_ZONES, Member, Offsets, RSS_COUNTERS};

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
    // Since Linux 7.0 tracepoints run under this guard, and no longer with preemption off.
    let has_twins = btf.has_typedef("class_srcu_fast_notrace_t");
    let mut layout = layout(&btf).context("this kernel is not supported")?;
    let mut notes = Vec::new();
    if levels_by_headroom || layout.scan_reclaim_state == 0 {
        layout.scan_reclaim_state = 0;
        notes.push("This kernel does not show which limit was full, so the one with the least room is named.".into());
    }
    Ok(Support { layout, has_twins, notes })
}

fn layout(btf: &Btf) -> Result<Layout> {
    let find = |names: Member| {
        names
            .iter()
            .find_map(|path| btf.find(path))
            .with_context(|| format!("it has no {}", names[0]))
    };
    let offset = |names| find(names).map(|(offset, _)| offset);
    let constant =
        |name, member| btf.constant(name, member).with_context(|| format!("it has no {member}"));

    for (name, members) in [("lru_list", &LISTS[..]), ("", &RSS_COUNTERS[..])] {
        for (value, member) in (0..).zip(members) {
            ensure!(constant(name, *member)? == value, "its {member} is not {value}");
        }
    }
    ensure!(offset(&["mem_cgroup.css"])? == 0, "its mem_cgroup does not begin with css");
    let zones = constant("zone_type", "__MAX_NR_ZONES")?;
    ensure!(zones as usize <= MAX_ZONES, "it has more than {MAX_ZONES} zones");

    // Since Linux 6.2 a process's counters are per CPU.
    let (rss_size, rss_value) = match btf.find("mm_struct.rss_stat.count") {
        Some(_) => (8, 0),
        None => (find(&["percpu_counter"])?.1, offset(&["percpu_counter.count"])?),
    };
    // Two rows of zones make a generation, whether BTF shows the array flat or nested.
    let (node_generations, size) =
        btf.find("mem_cgroup_per_node.lruvec.lrugen.nr_pages").unwrap_or_default();
    // Before Linux 6.1 a cgroup's statistics are an array within it, in the order of this enum.
    let statistics = find(&["mem_cgroup.vmstats.state", "mem_cgroup.vmstats"])
        .ok()
        .filter(|&(_, size)| size > 8);
    let refaults = ["WORKINGSET_REFAULT_FILE", "WORKINGSET_REFAULT"]
        .iter()
        .find_map(|name| btf.constant("node_stat_item", name));
    Ok(Layout {
        memcg_refaults: statistics
            .zip(refaults)
            .map_or(0, |((offset, _), index)| offset + 8 * index),
        at: Offsets::resolve(offset)?,
        scan_reclaim_state: offset(&["scan_control.reclaim_state"]).unwrap_or(0),
        node_generations,
        generations: size / (2 * 8 * zones),
        zones,
        rss_size,
        rss_value,
        memory_controller: constant("cgroup_subsys_id", "memory_cgrp_id")?,
        css_online: constant("", "CSS_ONLINE")?,
    })
}
