//! Counts events, and writes the counts in Prometheus's text format.

use std::{collections::BTreeMap, fmt::Write};

use jiff::Timestamp;
use oomtrace_core::event::{Action, Cause, Event, Level, Lost, Memory};
use serde::Serialize;

use super::queue::Queue;

pub struct Counters {
    started: Timestamp,
    events: u64,
    kills: BTreeMap<(Option<Level>, Option<Cause>), u64>,
    lost: Lost,
}

impl Counters {
    pub fn new() -> Self {
        use {Cause::*, Level::*};
        // A counter that is born at 1 shows no increase, and so the first kill would raise no alert.
        let causes = [
            OneProcess,
            ManyProcesses,
            Tmpfs,
            SharedMemory,
            DirtyCache,
            Hugetlb,
            PageTables,
            Sockets,
            Zswap,
            Kernel,
            OtherStep,
            OutsideJob,
        ];
        let levels = [Step, Job, Cgroup, Numa, Node].map(Some).into_iter().chain([None]);
        let causes = || causes.map(Some).into_iter().chain([None]);
        let series = levels.flat_map(|level| causes().map(move |cause| ((level, cause), 0)));
        Self {
            started: Timestamp::now(),
            events: 0,
            kills: series.collect(),
            lost: Lost::default(),
        }
    }

    /// Counts an event that the tracer gave.
    pub fn note(&mut self, event: &Event) {
        self.events += 1;
        if let Some(oom) = event.oom.as_ref().filter(|_| event.action() == Action::OomKill) {
            *self.kills.entry((oom.level, oom.cause)).or_default() += 1;
        }
        let lost = event.lost.unwrap_or_default();
        self.lost.records += lost.records;
        self.lost.kills += lost.kills;
    }

    pub fn page(&self, snapshots: &[Event], outputs: &[(&str, &Queue)]) -> String {
        let mut page = Page::default();
        let subjects = || {
            snapshots.iter().filter(|event| event.task().is_none()).filter_map(|event| {
                let slurm = event.slurm.as_ref()?;
                let (step, node) = (slurm.step.as_deref(), slurm.node.as_deref());
                let id = slurm.job_id?.to_string();
                let names =
                    [("jobid", &*id), ("step", step.unwrap_or("")), ("node", node.unwrap_or(""))];
                Some((labels(&names), event))
            })
        };
        let sizes = |size: fn(&Memory) -> Option<u64>| {
            subjects()
                .filter_map(move |(labels, event)| Some((labels, size(event.memory.as_ref()?)?)))
        };
        page.gauge(
            "memory_used_bytes",
            "Memory that the kernel cannot drop.",
            sizes(|m| m.used_bytes),
        );
        page.gauge("memory_peak_bytes", "The highest used memory so far.", sizes(|m| m.peak_bytes));
        page.gauge("memory_limit_bytes", "The limit that binds.", sizes(|m| m.limit_bytes));
        let killed = subjects().filter_map(|(labels, event)| Some((labels, event.oom_kills?)));
        page.gauge(
            "killed_processes",
            "Processes of a running job or step killed for memory.",
            killed,
        );

        let kills = self.kills.iter().map(|((level, cause), count)| {
            (labels(&[("level", &name(level)), ("cause", &name(cause))]), *count)
        });
        page.counter("kills_total", "Processes killed for memory.", kills);

        let places = outputs.iter().map(|(name, queue)| (*name, queue.lost()));
        let lost = places.chain([("tracer", self.lost)]).flat_map(|(place, lost)| {
            [("kill", lost.kills), ("routine", lost.records)]
                .map(|(kind, count)| (labels(&[("place", place), ("kind", kind)]), count))
        });
        page.counter("lost_events_total", "Events and records dropped for lack of room.", lost);
        let waiting = outputs
            .iter()
            .map(|(name, queue)| (labels(&[("place", name)]), queue.waiting_count() as u64));
        page.gauge("waiting_events", "Events that wait for an output.", waiting);
        page.counter("events_total", "Events traced.", [(String::new(), self.events)]);
        let started = [(String::new(), self.started.as_second() as u64)];
        page.gauge("start_time_seconds", "When the daemon started, in Unix time.", started);
        let version = [(labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1)];
        page.gauge("build_info", "The daemon's version.", version);
        page.0
    }
}

/// As events spell it.
fn name(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or("unknown").into()
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, u64)>) {
        self.family("gauge", name, help, series);
    }

    fn counter(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, u64)>) {
        self.family("counter", name, help, series);
    }

    fn family(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (String, u64)>,
    ) {
        _ = writeln!(self.0, "# HELP oomtrace_{name} {help}\n# TYPE oomtrace_{name} {kind}");
        for (labels, value) in series {
            _ = writeln!(self.0, "oomtrace_{name}{labels} {value}");
        }
    }
}
