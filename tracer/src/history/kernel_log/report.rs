//! Collects the lines that belong to one OOM.

use oomtrace_core::event::{KIB, Kinds, Text, Trigger};

use super::{
    counters::Totals,
    entry::{Entry, Row, Scene, Victim},
    prefix::Stamp,
};

/// Rows of the table of processes, and lines of counters, beyond this many are left out.
const MAX_ROWS: usize = 65_536;

/// Any part may be missing: logs are cut short and filtered, and in a burst of kills the kernel
/// prints little more than each victim's own line.
#[derive(Debug, Default)]
pub struct Report {
    pub trigger: Option<Trigger>,
    pub usage_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub cgroup_totals: Option<Totals>,
    /// The cgroup that the first counters are of.
    pub counted: Option<Text>,
    /// Before Linux 5.3: each cgroup below the full one, without its children.
    pub cgroups: Vec<(Text, Kinds)>,
    pub node_totals: Option<Totals>,
    pub ram_pages: Option<u64>,
    /// Where the log shows that pages are larger than 4 KiB.
    pub page_bytes: Option<u64>,
    pub rows: Vec<Row>,
    pub scene: Option<Scene>,
    /// The victim as it was announced, in case the line of its kill is missing.
    pub chosen: Option<Kill>,
    pub kills: Vec<Kill>,
    /// The cgroup that `memory.oom.group` emptied.
    pub group: Option<Text>,
    last: Stamp,
}

#[derive(Debug)]
pub struct Kill {
    pub victim: Victim,
    pub stamp: Stamp,
    /// Its place in the text.
    pub position: u64,
}

impl Report {
    /// Takes in a line. If that begins another OOM, the report so far is returned.
    pub fn add(&mut self, entry: Entry, stamp: Stamp, position: u64) -> Option<Self> {
        let mut ended = (!self.goes_on_with(&entry, &stamp)).then(|| std::mem::take(self));
        if let (Entry::Group(_), Some(ended)) = (&entry, &mut ended)
            && ended.kills.len() > 1
        {
            // The last kill was the first of this group, although it looked like one of the old.
            self.kills.extend(ended.kills.pop());
        }
        self.last = stamp.clone();
        self.note(entry, |victim| Kill { victim, stamp, position });
        ended
    }

    fn goes_on_with(&self, entry: &Entry, stamp: &Stamp) -> bool {
        let is_announced =
            |victim: &Victim| match self.scene.as_ref().and_then(|scene| scene.victim.as_ref()) {
                // RHEL 8 has both the newer summary and the older habit of killing a child instead.
                Some(named) => named.thread == victim.thread || victim.bound.is_none(),
                None => true,
            };
        let is_listed = |victim: &Victim| self.rows.is_empty() || self.row(victim.thread).is_some();
        self.last.is_near(stamp)
            && match entry {
                Entry::Invoked(_) => false,
                Entry::Group(_) => self.group.is_none(),
                Entry::Killed(victim) if self.kills.is_empty() => is_announced(victim),
                Entry::Killed(victim) => {
                    self.group.is_some() && self.kills.len() < MAX_ROWS && is_listed(victim)
                }
                // Another part of the kernel may print something like these amid a group's kills.
                Entry::Counters(_) | Entry::Running(_) => true,
                _ if !self.kills.is_empty() => false,
                Entry::Usage { .. } => self.usage_bytes.is_none(),
                Entry::Scene(_) => self.scene.is_none(),
                Entry::Chosen(victim) => {
                    self.chosen.as_ref().is_none_or(|chosen| chosen.victim.thread == victim.thread)
                }
                _ => true,
            }
    }

    fn note(&mut self, entry: Entry, kill: impl FnOnce(Victim) -> Kill) {
        match entry {
            Entry::Invoked(name) => self.trigger = Some(Trigger { name, ..Trigger::default() }),
            Entry::Running(thread) => {
                if let Some(trigger) = &mut self.trigger {
                    trigger.pid.get_or_insert(thread);
                }
            }
            Entry::Usage { usage_bytes, limit_bytes } => {
                self.usage_bytes = Some(usage_bytes);
                // No limit is printed as a number close to 2^63.
                self.limit_bytes = (limit_bytes < 1 << 62).then_some(limit_bytes);
            }
            Entry::Swap { usage_bytes, with_memory } => {
                let memory = if with_memory { self.usage_bytes } else { Some(0) };
                self.swap_bytes = memory.and_then(|memory| usage_bytes.checked_sub(memory));
            }
            Entry::CgroupCounters { cgroup, counters } => {
                self.counted.get_or_insert_with(|| cgroup.clone());
                if !counters.is_empty() && self.cgroups.len() < MAX_ROWS {
                    let mut own = Totals::default();
                    own.add(counters.clone());
                    self.cgroups.push((cgroup, own.of_cgroup()));
                }
                self.cgroup_totals.get_or_insert_default().add(counters);
            }
            Entry::NodeCounters => self.node_totals = Some(Totals::default()),
            Entry::Counters(counters) => {
                let totals = self.cgroup_totals.as_mut().or(self.node_totals.as_mut());
                if let Some(totals) =
                    totals.filter(|_| self.rows.is_empty() && self.kills.is_empty())
                {
                    totals.add(counters);
                }
            }
            Entry::RamPages(pages) => self.ram_pages = Some(pages),
            Entry::ReservedPages(pages) => {
                self.ram_pages = self.ram_pages.and_then(|ram| ram.checked_sub(pages));
            }
            Entry::Row(row) => self.rows.extend((self.rows.len() < MAX_ROWS).then_some(row)),
            Entry::Scene(scene) => {
                self.chosen = scene.victim.clone().map(kill);
                self.scene = Some(scene);
            }
            Entry::Chosen(victim) => self.chosen = Some(kill(victim)),
            Entry::Killed(victim) => {
                self.page_bytes = self.page_bytes.or_else(|| self.measure_page(&victim));
                self.kills.push(kill(victim));
            }
            Entry::Group(cgroup) => self.group = Some(cgroup),
        }
    }

    /// The victim's virtual size is printed both in pages and in KiB.
    fn measure_page(&self, victim: &Victim) -> Option<u64> {
        let bytes = victim.virtual_bytes?.checked_div(self.row(victim.thread)?.virtual_pages)?;
        [16 * KIB, 64 * KIB].contains(&bytes).then_some(bytes)
    }

    pub fn row(&self, thread: u32) -> Option<&Row> {
        self.rows.iter().find(|row| row.thread == thread)
    }

    pub fn victims(&self) -> &[Kill] {
        if self.kills.is_empty() { self.chosen.as_slice() } else { &self.kills }
    }
}
