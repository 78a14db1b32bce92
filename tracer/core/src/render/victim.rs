//! The start of an explanation: what died, whose limit was full, and what became of the job.

use super::{
    Context,
    page::{ALARM, Page, STRONG, styled},
    phrase::{self, aside, capital, join, or_blank, percent, the_job},
};
use crate::{
    analysis::{
        aftermath::{self, Aftermath},
        full::Full,
        scene,
    },
    event::{Cause, Event, Oom, Size, Source, Text},
};

const COMMAND_LINE_BYTES: usize = 180;

pub fn headline(page: &mut Page, kill: &Event, context: &Context) {
    let node = Some(kill.node_name()).filter(|node| !node.is_empty() && kill.run.is_none());
    let place = join([phrase::job(kill), phrase::step(kill), node.map(|n| format!("on {n}"))], " ");
    let place = if place.is_empty() { place } else { capital(&place) + ": " };
    let victim = kill.process.as_ref().map_or("a process".into(), |process| {
        let rank = process.rank.filter(|&rank| Some(rank) != kill.rank());
        let rank = rank.map(|rank| format!("rank {rank}"));
        let ids = aside([Some(format!("pid {}", process.pid)), phrase::task(kill), rank]);
        styled(STRONG, phrase::name(&process.name)) + &ids
    });
    let time = phrase::time(kill, "%T on %F", context);
    let time = or_blank(time.map(|time| format!(" at {time}")));
    page.say(format!("{place}{victim} was {}{time}, out of memory.", styled(ALARM, "killed")));

    let full = what_was_full(kill).map(|full| styled(STRONG, capital(&full) + "."));
    let why = kill.oom.as_ref().and_then(|oom| why(kill, oom));
    let unknown = || "The record does not show which limit was full.".into();
    page.say(join([Some(full.unwrap_or_else(unknown)), why], " "));
}

/// `the job's limit of 300 MiB was full`
pub fn what_was_full(kill: &Event) -> Option<String> {
    let oom = kill.oom.as_ref()?;
    let of = or_blank(oom.limit_bytes.map(|limit| format!(" of {}", Size(limit))));
    let cgroup = or_blank(oom.cgroup.as_ref().map(|path| format!(" {}", path.clone().cut(120))));
    Some(match Full::of(kill)? {
        Full::Step => format!("the step's limit{of} was full"),
        Full::Job => format!("{}'s limit{of} was full", the_job(kill)),
        Full::Inner => format!("a limit{of} that {} set within itself was full", the_job(kill)),
        Full::Above | Full::Foreign if cgroup.is_empty() => {
            format!("the limit{of} of an unnamed cgroup was full")
        }
        Full::Above | Full::Foreign => format!("the limit{of} on cgroup{cgroup} was full"),
        Full::Node => format!("the node's whole memory{of} was full"),
        Full::Numa if oom.numa_nodes.is_empty() => "a NUMA node's memory was full".into(),
        Full::Numa => {
            format!("the memory of NUMA node {} was full", phrase::list(&oom.numa_nodes, 8))
        }
    })
}

pub fn cause_in_brief(cause: Cause) -> &'static str {
    match cause {
        Cause::OneProcess => "one process",
        Cause::ManyProcesses => "many processes",
        Cause::Tmpfs => "tmpfs files",
        Cause::SharedMemory => "shared memory",
        Cause::DirtyCache => "unwritten files",
        Cause::Hugetlb => "huge pages",
        Cause::PageTables => "page tables",
        Cause::Sockets => "socket buffers",
        Cause::Zswap => "zswap",
        Cause::Kernel => "kernel memory",
        Cause::OtherStep => "other steps",
        Cause::OutsideJob => "outside the job",
        Cause::Newer(_) => "newer cause",
    }
}

fn why(kill: &Event, oom: &Oom) -> Option<String> {
    let held = |bytes: u64| match oom.limit_bytes {
        Some(limit) if bytes <= limit => format!("{} of it", percent(bytes, limit)),
        _ => Size(bytes).to_string(),
    };
    let kinds = &oom.kinds;
    Some(match oom.cause? {
        Cause::OneProcess => {
            let largest = oom.processes.iter().rev().max_by_key(|row| row.used_bytes)?;
            let who = match &kill.process {
                Some(victim) if victim.pid == largest.pid => "This one process".into(),
                _ => format!("One process, {} (pid {}),", phrase::name(&largest.name), largest.pid),
            };
            format!("{who} held {}.", held(largest.used_bytes))
        }
        Cause::ManyProcesses => "Several processes filled it together.".into(),
        Cause::Tmpfs => {
            let mount = oom.mounts.first().filter(|_| oom.mounts.len() == 1);
            let mount = aside([mount.map(|mount| phrase::name(&mount.path).to_string())]);
            format!("Files in tmpfs{mount} and shared memory held {}.", held(kinds.shmem_bytes?))
        }
        Cause::SharedMemory => {
            format!("Memory that processes share held {}.", held(kinds.shmem_bytes?))
        }
        Cause::DirtyCache => {
            format!("Data not yet written to disk held {}.", held(kinds.unwritten()))
        }
        Cause::Hugetlb => format!(
            "Reserved huge pages, which count toward limits on this node, held {}.",
            held(kinds.hugetlb_bytes?)
        ),
        Cause::PageTables => format!("Page tables held {}.", held(kinds.page_table_bytes?)),
        Cause::Sockets => format!("Data waiting in sockets held {}.", held(kinds.socket_bytes?)),
        Cause::Zswap => format!(
            "Swapped memory, which zswap keeps compressed within the limit, held {}.",
            held(kinds.zswap_bytes?)
        ),
        Cause::Kernel => format!("Kernel memory held {}.", held(kinds.kernel_bytes?)),
        Cause::OtherStep => {
            let (bytes, names) = scene::other_steps(kill, oom);
            let who = match names[..] {
                [name] if &**name == "batch" => "The batch script's own processes".into(),
                [name] => format!("Another step ({name})"),
                _ => format!("Other steps ({})", phrase::list(names, 4)),
            };
            format!("{who} held {}.", held(bytes))
        }
        Cause::Newer(_) => return None,
        Cause::OutsideJob if !kill.in_a_job() => return None,
        Cause::OutsideJob => {
            let job = the_job(kill);
            match oom.job.as_ref().map(|row| (row.used_bytes, row.limit_bytes)) {
                Some((used, None)) => {
                    format!("{} had no limit of its own, and held {}.", capital(job), Size(used))
                }
                Some((used, limit)) => {
                    format!(
                        "It was not {job}'s own limit: {job} held {}.",
                        phrase::of_limit(used, limit)
                    )
                }
                None => format!("It was not {job}'s own limit."),
            }
        }
    })
}

pub fn facts(page: &mut Page, kill: &Event) {
    page.end_block();
    if let Some(process) = &kill.process {
        if !process.args.is_empty() {
            page.fact("Command", command_line(&process.args));
        }
        let program = process.executable.clone().filter(|path| process.args.first() != Some(path));
        if let Some(program) = program {
            page.fact("Program", &*program.cut(COMMAND_LINE_BYTES));
        }
        if let Some(parent) = &process.parent {
            page.fact("Started by", format!("{} (pid {})", phrase::name(&parent.name), parent.pid));
        }
        let is_the_full_one = kill.oom.as_ref().is_some_and(|oom| oom.cgroup == process.cgroup);
        if let Some(cgroup) =
            process.cgroup.as_ref().filter(|_| !kill.in_a_job() && !is_the_full_one)
        {
            page.fact("Cgroup", &**cgroup);
        }
    }
    if let Some(memory) = &kill.memory {
        let (kinds, inherited) = (&memory.kinds, scene::inherited(kill));
        let sizes = [
            (kinds.anon_bytes.map(|anon| anon - inherited.unwrap_or(0)), "of its own"),
            (inherited, "or so in common with its parent or siblings"),
            (kinds.shmem_bytes, "shared"),
            (kinds.cache_bytes, "of mapped files"),
            (kinds.swap_bytes, "in swap"),
        ];
        if let Some(sizes) = by_kind(sizes) {
            page.fact("It held", sizes);
        }
    }
    if let Some(oom) = &kill.oom {
        if let Some(pid) = oom.died_with_pid {
            page.fact("Died with", format!("pid {pid}, whose memory it shared"));
        }
        if let Some(trigger) = trigger(kill, oom) {
            page.fact("Set off by", trigger);
        }
    }
    if kill.oomtrace.source == Some(Source::KernelLog) {
        page.fact("Source", "the kernel's log, which has no peaks and no history");
    } else if kill.oomtrace.complete == Some(false) {
        page.fact("Seen in part", "some of the job went unseen, so figures may be too low");
    }
    page.end_block();
}

/// The sizes that are known and not zero.
pub fn by_kind<const N: usize>(sizes: [(Option<u64>, &str); N]) -> Option<String> {
    let phrase = |(bytes, kind): (Option<u64>, &str)| {
        bytes.filter(|&bytes| bytes > 0).map(|bytes| format!("{} {kind}", Size(bytes)))
    };
    Some(join(sizes.map(phrase), ", ")).filter(|text| !text.is_empty())
}

/// Of a long line, the start and the end. The tool comes first and its input last.
fn command_line(args: &[Text]) -> String {
    let line = args.iter().map(quoted).collect::<Vec<_>>().join(" ");
    if line.len() <= COMMAND_LINE_BYTES {
        return line;
    }
    let (head, tail) = (COMMAND_LINE_BYTES / 3, line.len() - COMMAND_LINE_BYTES * 2 / 3);
    format!(
        "{} … {}",
        &line[..line.floor_char_boundary(head)],
        &line[line.ceil_char_boundary(tail)..]
    )
}

pub fn quoted(arg: &Text) -> String {
    if arg.is_empty() || arg.contains(' ') { format!("'{arg}'") } else { arg.to_string() }
}

/// Who asked for the last page, unless that was the victim.
fn trigger(kill: &Event, oom: &Oom) -> Option<String> {
    let trigger = oom.trigger.as_ref().filter(|trigger| !trigger.name.is_empty())?;
    let thread = trigger.thread.as_ref().map(|thread| format!("thread {}", phrase::name(thread)));
    let is_victim = kill.process.as_ref().is_some_and(|victim| match trigger.pid {
        Some(pid) => pid == victim.pid,
        None => trigger.name == victim.name,
    });
    let who = if is_victim {
        format!("its {}", thread?)
    } else {
        let place = Event { slurm: trigger.slurm.clone(), ..Event::default() };
        let job = phrase::job(&place).filter(|_| place.job_id() != kill.job_id());
        let pid = trigger.pid.map(|pid| format!("pid {pid}"));
        let ids = aside([pid, thread, job, phrase::step(&place), phrase::task(&place)]);
        format!("{}{ids}", phrase::name(&trigger.name))
    };
    Some(format!("{who}, which asked for the last page"))
}

/// Whether the job carried on, as far as the events after the kill show.
pub fn aftermath(page: &mut Page, kill: &Event, events: &[Event]) {
    let Aftermath { task, script, is_running, idle_seconds, carried_on } =
        Aftermath::of(kill, events);
    let fate = |who: &str, end: &Event| {
        if aftermath::ended_with(end, kill) {
            return Some(format!("{who} ended with it."));
        }
        let time = phrase::duration(end.timestamp.duration_since(kill.timestamp));
        let ending = phrase::ending(end)?;
        Some(match aftermath::succeeded(end) {
            true => format!("{who} carried on and {ending}."),
            false => format!("{who} {ending}, {time} later."),
        })
    };

    let text = join(
        [
            task.and_then(|end| fate("Its task", end)),
            script.and_then(|end| fate("The batch script", end)),
            is_running.then(|| "The job is still running.".into()),
            idle_seconds.map(|it| format!("All its processes have been idle for the {} since, so it may be waiting for the one that died.", phrase::seconds(it as f64))),
            carried_on.then(|| styled(STRONG, "The output may be incomplete.")),
        ],
        " ",
    );
    if !text.is_empty() {
        page.say(text);
        page.end_block();
    }
}
