//! The middle of an explanation: who held the memory at the instant of the kill.

use anstyle::Style;

use super::{
    chart, message,
    page::{ALARM, Page},
    phrase::{self, count, join, millis, of_limit, or_blank, ranges},
    rows::{self, Grouped, close, up_to},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
    victim::by_kind,
};
use crate::{
    analysis::{full::Full, scene, shape::Shape},
    event::{Cause, Event, MIB, Omitted, Oom, ProcessRow, Size, TaskRow},
};

const MOST_ROWS: usize = 6;

pub fn write(page: &mut Page, kill: &Event) {
    let Some(oom) = &kill.oom else { return };
    let shared = Full::of(kill).is_some_and(Full::is_shared);
    let limit = scene::yardstick(kill, oom);

    holders(page, oom);
    let by_process = scene::is_told_by_process(oom);
    if oom.holders.is_empty() {
        tasks(page, kill, oom, limit);
        if by_process {
            processes(page, kill, oom, limit);
        }
    }
    page.end_block();
    nearness(page, kill, oom);
    contents(page, oom, shared);
    course(page, kill, oom, limit);
    page.end_block();
}

fn mark(killed: bool) -> (Style, String) {
    if killed { (ALARM, "killed".into()) } else { Default::default() }
}

/// A line for the rows that the table, or the event before it, left out.
fn rest(sizes: impl Iterator<Item = u64>, omitted: Option<Omitted>, noun: &str) -> Option<String> {
    let Omitted { count: rows, bytes } = sizes.fold(omitted.unwrap_or_default(), Omitted::and);
    (bytes >= MIB)
        .then(|| format!("and {} in {}", Size(bytes), count(rows, &format!("more {noun}"))))
}

fn tasks(page: &mut Page, kill: &Event, oom: &Oom, limit: Option<u64>) {
    let is_victims = |row: &TaskRow| (row.step.as_ref(), row.task) == (kill.step(), kill.task());
    let alike = |a: &&TaskRow, b: &&TaskRow| {
        !is_victims(a)
            && (&a.step, &a.largest) == (&b.step, &b.largest)
            && close(a.used_bytes, b.used_bytes)
    };
    let Grouped { groups, rest: left } = rows::group(scene::tasks(kill, oom), MOST_ROWS, alike);
    let mut table = Table::new([
        Name("step"),
        Left("task"),
        Right("at the kill"),
        Left("share of the limit"),
        Right("peak"),
        Name("largest"),
        Left(""),
    ]);
    for group in groups {
        let first = group[0];
        let (style, killed) = mark(is_victims(first));
        table.row(
            style,
            [
                or_blank(first.step.as_ref()),
                ranges(group.iter().filter_map(|row| row.rank.or(row.task)), "task", 9),
                up_to(group.iter().map(|row| row.used_bytes)),
                chart::share(first.used_bytes, limit),
                up_to(group.iter().filter_map(|row| row.peak_bytes)),
                or_blank(first.largest.as_ref()),
                killed,
            ],
        );
    }
    if table.len() > 1 {
        table.write(page, rest(left.iter().map(|row| row.used_bytes), oom.tasks_omitted, "task"));
    }
}

fn processes(page: &mut Page, kill: &Event, oom: &Oom, limit: Option<u64>) {
    let is_victim = |row: &ProcessRow| kill.process.as_ref().is_some_and(|p| p.pid == row.pid);
    let alike = |a: &&ProcessRow, b: &&ProcessRow| {
        !is_victim(a) && a.name == b.name && close(a.own_bytes(), b.own_bytes())
    };
    let Grouped { groups, rest: left } = rows::group(scene::processes(kill, oom), MOST_ROWS, alike);
    let mut table = Table::new([
        Name("process"),
        Left("pid"),
        Left("rank"),
        Right("at the kill"),
        Left("share of the limit"),
        Left(""),
    ]);
    for group in groups {
        let first = group[0];
        let (style, killed) = mark(is_victim(first));
        table.row(
            style,
            [
                first.name.to_string(),
                phrase::one_or_count(group.iter().map(|row| row.pid), "pid"),
                ranges(group.iter().filter_map(|row| row.rank), "rank", 9),
                up_to(group.iter().map(|row| row.own_bytes())),
                chart::share(first.own_bytes(), limit),
                killed,
            ],
        );
    }

    let notes = [
        rest(left.iter().map(|row| row.own_bytes()), oom.processes_omitted, "process"),
        oom.processes
            .iter()
            .any(|row| row.shared_bytes.is_some())
            .then(|| "(pages that they share are counted once)".into()),
        scene::processes_overlap(oom).then(|| "(pages that they share count for each)".into()),
    ];
    if table.len() > 1 {
        table.write(page, Some(join(notes, " ")).filter(|notes| !notes.is_empty()));
    }
}

fn holders(page: &mut Page, oom: &Oom) {
    let mut table = Table::new([Name("held by"), Left("uid"), Right("at the kill"), Left("share")]);
    for holder in oom.holders.iter().take(MOST_ROWS) {
        let name = holder.job_id.map_or(holder.cgroup.to_string(), |id| format!("job {id}"));
        let ended = if holder.ended == Some(true) { "left behind by " } else { "" };
        table.row(
            Style::new(),
            [
                format!("{ended}{name}"),
                or_blank(holder.user.as_ref().map(|user| &user.id)),
                Size(holder.used_bytes).to_string(),
                chart::share(holder.used_bytes, oom.limit_bytes),
            ],
        );
    }
    let left = oom.holders.iter().skip(MOST_ROWS).map(|holder| holder.used_bytes);
    table.write(page, rest(left, oom.holders_omitted, "cgroup"));
}

/// How close the limits that did not fill were.
fn nearness(page: &mut Page, kill: &Event, oom: &Oom) {
    let is_own = |step: &Option<_>| step.as_ref() == kill.step();
    let steps =
        oom.steps.iter().filter(|row| is_own(&row.step) || oom.cause == Some(Cause::OtherStep));
    for (step, row) in steps.filter_map(|row| Some((row.step.as_ref()?, row))).take(3) {
        page.fact(
            &format!("Step {}", phrase::name(step)),
            of_limit(row.used_bytes, row.limit_bytes),
        );
    }
    let within = matches!(Full::of(kill), Some(Full::Step | Full::Inner));
    if let Some(job) = oom.job.as_ref().filter(|_| within) {
        page.fact(
            "In all",
            format!("{} held {}", phrase::the_job(kill), of_limit(job.used_bytes, job.limit_bytes)),
        );
    }
    if let Some(cgroup) = oom.cgroup.as_ref().filter(|_| Full::of(kill) == Some(Full::Inner)) {
        page.fact("Full cgroup", &**cgroup);
    }
}

fn contents(page: &mut Page, oom: &Oom, shared: bool) {
    let kinds = &oom.kinds;
    let sizes = by_kind([
        (kinds.anon_bytes, "programs"),
        (kinds.shmem_bytes, "tmpfs and shared"),
        (kinds.hugetlb_bytes, "reserved huge pages"),
        (kinds.page_table_bytes, "page tables"),
        (kinds.socket_bytes, "socket buffers"),
        (kinds.zswap_bytes, "zswap"),
        (kinds.other_kernel(), "kernel"),
        (kinds.dirty_bytes, "dirty cache"),
        (kinds.writeback_bytes, "being written"),
        (kinds.cache_bytes, "clean cache"),
    ]);
    if let Some(sizes) = sizes {
        page.fact(if shared { "In use" } else { "In the limit" }, sizes);
    }
    if let Some(bytes) = oom.unaccounted_bytes {
        page.fact("In no cgroup", format!("{}: the kernel, drivers and huge pages", Size(bytes)));
    }
    if let Some(swap) = kinds.swap_bytes.filter(|&swap| swap > 0) {
        page.fact("In swap", format!("{} more", Size(swap)));
    }
    if !oom.mounts.is_empty() {
        let mounts = oom.mounts.iter();
        let mounts =
            mounts.map(|m| format!("{} holds {}", phrase::name(&m.path), Size(m.used_bytes)));
        page.fact("In tmpfs", phrase::list(mounts, 3));
    }
    if let Some(commands) = scene::repeated_commands(oom) {
        let totals = commands.iter().map(|command| {
            let times = or_blank((command.count > 1).then(|| format!("{} × ", command.count)));
            format!("{} in {times}{}", Size(command.used_bytes), phrase::name(&command.name))
        });
        page.fact("By command", phrase::list(totals, 3));
    }
}

fn course(page: &mut Page, kill: &Event, oom: &Oom, limit: Option<u64>) {
    let [first, _, ..] = &oom.history[..] else { return };
    let highest = oom.history.iter().map(|point| point.used_bytes).max();
    let chart = chart::course(&oom.history, limit.max(highest).unwrap_or(0));
    page.fact("Over time", format!("{chart}  the last {}", millis(first.ago_ms)));
    let steady = kill.growth.map(|growth| format!("steady growth: {}", message::growth(&growth)));
    let shape = steady.or(Shape::of(&oom.history).map(|shape| match shape {
        Shape::Spike { bytes, ms } => {
            format!("a spike: {} in the last {}", Size(bytes), millis(ms))
        }
        Shape::Start { ms } => format!("one climb from the start, in {}", millis(ms)),
        Shape::Level { ms } => format!("no spike: about level for the last {}", millis(ms)),
    }));
    if let Some(shape) = shape {
        page.fact("Shape", shape);
    }
}
