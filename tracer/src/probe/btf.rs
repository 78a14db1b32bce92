//! Finds the kernel's layout in its BTF. Every choice here is by what BTF shows, not by version.

use anyhow::{Context, Result, ensure};
use btf_rs::{Btf, BtfType, Type};
use tracer_common::layout::{LISTS, Layout, MAX_ZONES, Member, Offsets, RSS_COUNTERS};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn kernel_layout() -> Result<Layout> {
    let bytes = std::fs::read(KERNEL_BTF).ok().with_context(|| {
        format!("cannot read {KERNEL_BTF}: boot a kernel built with CONFIG_DEBUG_INFO_BTF, such as that of RHEL 8.5 or Debian 11 and later")
    })?;
    let btf = Btf::from_bytes(&bytes).with_context(|| format!("cannot parse {KERNEL_BTF}"))?;
    Types(btf).layout().context("this kernel is not supported")
}

struct Types(Btf);

impl Types {
    fn layout(&self) -> Result<Layout> {
        for (name, names) in [("lru_list", &LISTS[..]), ("", &RSS_COUNTERS[..])] {
            for (value, member) in (0..).zip(names) {
                ensure!(self.constant(name, member)? == value, "its {member} is not {value}");
            }
        }
        ensure!(self.offset(&["mem_cgroup.css"])? == 0, "its mem_cgroup does not begin with css");
        let zones = self.constant("zone_type", "__MAX_NR_ZONES")?;
        ensure!(zones as usize <= MAX_ZONES, "it has more than {MAX_ZONES} zones");

        // Since Linux 6.2 a process's counters are per CPU.
        let (rss_size, rss_value) = match self.member("mm_struct.rss_stat.count") {
            Some(_) => (8, 0),
            None => {
                (self.size(&self.named("percpu_counter")?), self.offset(&["percpu_counter.count"])?)
            }
        };
        // Two rows of zones make a generation, whether BTF shows the array flat or nested.
        let (node_generations, generations) = self
            .member("mem_cgroup_per_node.lruvec.lrugen.nr_pages")
            .map_or((0, 0), |(offset, sizes)| (offset, self.size(&sizes) / (2 * 8 * zones)));
        Ok(Layout {
            at: Offsets::resolve(|member| self.offset(member))?,
            scan_reclaim_state: self.offset(&["scan_control.reclaim_state"]).unwrap_or(0),
            node_generations,
            generations,
            zones,
            rss_size,
            rss_value,
            memory_controller: self.constant("cgroup_subsys_id", "memory_cgrp_id")?,
            css_online: self.constant("", "CSS_ONLINE")?,
        })
    }

    fn offset(&self, names: Member) -> Result<u32> {
        let found = names.iter().find_map(|path| self.member(path));
        Ok(found.with_context(|| format!("it has no {}", names[0]))?.0)
    }

    fn named(&self, name: &str) -> Result<Type> {
        let types = self.0.resolve_types_by_name(name).unwrap_or_default();
        types
            .into_iter()
            .find(|found| matches!(found, Type::Struct(_)))
            .with_context(|| format!("it has no {name}"))
    }

    /// The offset and type of `struct.member.member`. A name can belong to several structs.
    fn member(&self, path: &str) -> Option<(u32, Type)> {
        let (name, members) = path.split_once('.')?;
        self.0.resolve_types_by_name(name).ok()?.into_iter().find_map(|outer| {
            members.split('.').try_fold((0, outer), |(base, outer), name| {
                self.field(&outer, name).map(|(offset, inner)| (base + offset, inner))
            })
        })
    }

    /// Looks into anonymous structs and unions too, as C does.
    fn field(&self, outer: &Type, name: &str) -> Option<(u32, Type)> {
        let (Type::Struct(outer) | Type::Union(outer)) = outer else { return None };
        outer.members.iter().find_map(|member| {
            let (offset, inner) = match &*self.0.resolve_name(member).unwrap_or_default() {
                "" => self.field(&self.behind(member)?, name)?,
                found if found == name => (0, self.behind(member)?),
                _ => return None,
            };
            Some((member.bit_offset() / 8 + offset, inner))
        })
    }

    /// The type that something refers to, with typedefs and qualifiers peeled off.
    fn behind(&self, referrer: &dyn BtfType) -> Option<Type> {
        self.0.chained_type_iter(referrer).find(|found| {
            !matches!(
                found,
                Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) | Type::TypeTag(_)
            )
        })
    }

    fn size(&self, of: &Type) -> u32 {
        match of {
            Type::Int(int) => int.size() as u32,
            Type::Struct(of) => of.size() as u32,
            Type::Array(array) => {
                array.len() as u32 * self.behind(array).map_or(0, |item| self.size(&item))
            }
            _ => 0,
        }
    }

    /// The value of a member of the enum `name`, which is empty for an anonymous one.
    fn constant(&self, name: &str, member: &str) -> Result<u32> {
        let types = self.0.resolve_types_by_name(name).unwrap_or_default();
        let enums = types
            .into_iter()
            .filter_map(|found| if let Type::Enum(found) = found { Some(found) } else { None });
        let mut members = enums.flat_map(|found| found.members);
        let found =
            members.find(|found| self.0.resolve_name(found).is_ok_and(|name| name == member));
        Ok(found.with_context(|| format!("it has no {member}"))?.val())
    }
}
