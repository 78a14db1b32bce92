//! Adds up what ran, by name.

use std::collections::BTreeMap;

use oomtrace_core::event::{Command, Text};
use tracer_common::{CommandTotals, Name};

use crate::trace::probe::record;

#[derive(Clone, Debug, Default)]
pub struct Commands {
    by_name: BTreeMap<Text, Command>,
    /// The most that any one process had of mapped files.
    pub mapped: u64,
}

/// The probes' totals as a row of an event.
pub fn command(name: &Name, totals: CommandTotals) -> Command {
    Command {
        name: if name[0] == 0 { "(others)".into() } else { record::name(name) },
        count: totals.count,
        signalled: (totals.signalled > 0).then_some(totals.signalled),
        failed: (totals.failed > 0).then_some(totals.failed),
        address_limit_bytes: (totals.address_limit > 0).then_some(totals.address_limit),
        peak_bytes: totals.peak,
        cpu_seconds: totals.cpu_ns as f64 / 1e9,
        wall_seconds: totals.wall_ns as f64 / 1e9,
    }
}

impl Commands {
    pub fn add(&mut self, more: &Command) {
        let new = || Command { name: more.name.clone(), ..Command::default() };
        self.by_name.entry(more.name.clone()).or_insert_with(new).add(more);
    }

    pub fn add_totals(&mut self, name: &Name, totals: CommandTotals) {
        self.mapped = self.mapped.max(totals.mapped);
        self.add(&command(name, totals));
    }

    pub fn add_all(&mut self, more: &Self) {
        self.mapped = self.mapped.max(more.mapped);
        more.by_name.values().for_each(|command| self.add(command));
    }

    /// Largest first, with times in whole milliseconds.
    pub fn rows(&self) -> Vec<Command> {
        let round = |seconds: f64| (seconds * 1e3).round() / 1e3;
        let row = |it: &Command| Command {
            cpu_seconds: round(it.cpu_seconds),
            wall_seconds: round(it.wall_seconds),
            ..it.clone()
        };
        let mut rows: Vec<_> = self.by_name.values().filter(|it| it.count > 0).map(row).collect();
        rows.sort_by(|a, b| {
            b.peak_bytes.cmp(&a.peak_bytes).then(b.cpu_seconds.total_cmp(&a.cpu_seconds))
        });
        rows
    }
}
