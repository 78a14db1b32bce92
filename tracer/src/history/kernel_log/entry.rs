//! What each line of the OOM killer's report says, in the wordings of Linux 3.10 and later.

use oomtrace_core::event::{KIB, Kinds, Text};

use crate::host::numa;

/// The kernel's `TASK_COMM_LEN`, less the terminator, with room for `/dev/kmsg`'s escapes.
const NAME_BYTES: usize = 60;
const PATH_BYTES: usize = 512;

#[derive(Debug)]
pub enum Entry {
    /// The first line, with the trigger's name.
    Invoked(Text),
    /// The head of a stack trace, with the thread that it is of.
    Running(u32),
    Usage {
        usage_bytes: u64,
        limit_bytes: u64,
    },
    Swap {
        usage_bytes: u64,
        with_memory: bool,
    },
    /// The head of a cgroup's counters. Before Linux 5.3 they follow on the same line.
    CgroupCounters {
        cgroup: Text,
        counters: Counters,
    },
    /// The head of the node's counters.
    NodeCounters,
    Counters(Counters),
    RamPages(u64),
    ReservedPages(u64),
    Row(Row),
    Scene(Scene),
    /// Before Linux 5.0. A child of this process may die in its place.
    Chosen(Victim),
    Killed(Victim),
    /// The kills that follow are of this cgroup's other processes.
    Group(Text),
}

/// Names and numbers, in bytes where the log gives a unit.
pub type Counters = Vec<(String, u64)>;

/// A process in the table of those that could have been chosen.
#[derive(Debug)]
pub struct Row {
    pub thread: u32,
    pub pid: u32,
    pub uid: u32,
    pub name: Text,
    pub virtual_pages: u64,
    /// Before Linux 6.8 this includes the files that it maps.
    pub used_pages: u64,
}

/// What was full, and where the victim lived.
#[derive(Debug, Default)]
pub struct Scene {
    pub bound: Option<Bound>,
    pub full_cgroup: Option<Text>,
    pub victim_cgroup: Option<Text>,
    pub numa_nodes: Vec<u32>,
    pub victim: Option<Victim>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Cgroup,
    Numa,
    Node,
}

#[derive(Clone, Debug, Default)]
pub struct Victim {
    pub thread: u32,
    pub name: Text,
    pub uid: Option<u32>,
    pub bound: Option<Bound>,
    pub virtual_bytes: Option<u64>,
    pub kinds: Kinds,
}

impl Entry {
    pub fn parse(text: &str) -> Option<Self> {
        let readers = [row, killed, summary, invoked, cgroup, usage, node];
        readers.iter().find_map(|read| read(text))
    }
}

fn row(text: &str) -> Option<Entry> {
    let (thread, rest) = text.strip_prefix('[')?.split_once(']')?;
    let words: Vec<&str> = rest.split_whitespace().collect();
    // Releases differ in their columns, and an excerpt may lack the heading.
    let cells = words.split_last()?.1.iter().map_while(|word| word.parse::<i64>().ok());
    let cells: Vec<u64> = cells.map(i64::unsigned_abs).collect();
    let [uid, pid, virtual_pages, rss, ref more @ ..] = cells[..] else { return None };
    let used_pages = match *more {
        [anon, _file, shmem, _, _, _, ..] => anon.saturating_add(shmem),
        _ => rss,
    };
    Some(Entry::Row(Row {
        thread: thread.trim().parse().ok()?,
        pid: pid.try_into().ok()?,
        uid: uid.try_into().ok()?,
        name: if more.len() < 3 { Text::default() } else { name(&words[cells.len()..].join(" ")) },
        virtual_pages,
        used_pages,
    }))
}

fn killed(text: &str) -> Option<Entry> {
    let (reason, rest) = text.split_once("Kill")?;
    let (entry, rest): (fn(_) -> _, _) = match rest.strip_prefix("ed process ") {
        Some(rest) => (Entry::Killed, rest),
        None => (Entry::Chosen, rest.strip_prefix(" process ")?),
    };
    let (thread, rest) = rest.split_once(" (")?;
    // A name can hold brackets of its own, but not many characters.
    let name_ends = rest[..rest.floor_char_boundary(NAME_BYTES)].rfind(')')?;
    let sizes = &rest[name_ends..];
    let size = |key| kib(after(sizes, key)?);
    Some(entry(Victim {
        thread: thread.parse().ok()?,
        name: name(&rest[..name_ends]),
        uid: after(sizes, "UID").and_then(|uid| number(uid.trim_start_matches([':', ' ']))),
        bound: match reason {
            _ if reason.contains("cgroup out of memory") => Some(Bound::Cgroup),
            _ => reason.contains("Out of memory").then_some(Bound::Node),
        },
        virtual_bytes: size("total-vm:"),
        kinds: Kinds {
            anon_bytes: size("anon-rss:"),
            shmem_bytes: size("shmem-rss:"),
            cache_bytes: size("file-rss:"),
            kernel_bytes: size("pgtables:"),
            ..Kinds::default()
        },
    }))
}

/// The `oom-kill:` line of Linux 5.0 and RHEL 8.
fn summary(text: &str) -> Option<Entry> {
    let text = after(text, "oom-kill:constraint=CONSTRAINT_")?.replace(", ", ",");
    let (scene, task) = text.split_once(",task=").unwrap_or((&text, ""));
    let field = |key| after(scene, key)?.split(',').next().map(path);
    let bound = match scene.split(',').next()? {
        "MEMCG" => Some(Bound::Cgroup),
        "CPUSET" | "MEMORY_POLICY" => Some(Bound::Numa),
        "NONE" => Some(Bound::Node),
        _ => None,
    };
    let list = |key| numa::parse_list(after(scene, key).unwrap_or("")).take(64).collect();
    let nodes: [Vec<u32>; 2] = ["nodemask=", "mems_allowed="].map(list);
    let victim = task.rsplit_once(",pid=").and_then(|(task, ids)| {
        let uid = after(ids, "uid=").and_then(number);
        Some(Victim { thread: number(ids)?, name: name(task), uid, ..Victim::default() })
    });
    Some(Entry::Scene(Scene {
        bound,
        full_cgroup: field("oom_memcg="),
        victim_cgroup: field("task_memcg="),
        numa_nodes: nodes.into_iter().find(|nodes| !nodes.is_empty()).unwrap_or_default(),
        victim,
    }))
}

fn invoked(text: &str) -> Option<Entry> {
    match text.split_once(" invoked oom-killer") {
        Some((trigger, _)) => Some(Entry::Invoked(name(trigger))),
        None => number(after(text.strip_prefix("CPU: ")?, " PID: ")?).map(Entry::Running),
    }
}

fn cgroup(text: &str) -> Option<Entry> {
    if let Some(rest) = text.strip_prefix("Memory cgroup stats for ") {
        let (cgroup, rest) = rest.split_once(": ").unwrap_or((rest.trim_end_matches(':'), ""));
        return Some(Entry::CgroupCounters { cgroup: path(cgroup), counters: counters(rest) });
    }
    if let Some(rest) = text.strip_prefix("Tasks in ") {
        return Some(Entry::Group(path(rest.split_once(" are going to be killed")?.0)));
    }
    let (victim, full) =
        text.strip_prefix("Task in ")?.split_once(" killed as a result of limit of ")?;
    Some(Entry::Scene(Scene {
        bound: Some(Bound::Cgroup),
        full_cgroup: Some(path(full)),
        victim_cgroup: Some(path(victim)),
        ..Scene::default()
    }))
}

fn usage(text: &str) -> Option<Entry> {
    let (counter, rest) = text.split_once(": usage ")?;
    let usage_bytes = kib(rest)?;
    match counter {
        "memory" => Some(Entry::Usage { usage_bytes, limit_bytes: kib(after(rest, "limit ")?)? }),
        "swap" => Some(Entry::Swap { usage_bytes, with_memory: false }),
        "memory+swap" => Some(Entry::Swap { usage_bytes, with_memory: true }),
        _ => None,
    }
}

fn node(text: &str) -> Option<Entry> {
    match text.split_once(' ') {
        None if text == "Mem-Info:" => Some(Entry::NodeCounters),
        Some((pages, "pages RAM")) => number(pages).map(Entry::RamPages),
        Some((pages, "pages reserved")) => number(pages).map(Entry::ReservedPages),
        _ => Some(counters(text)).filter(|counters| !counters.is_empty()).map(Entry::Counters),
    }
}

/// `anon 4096`, `rss:4KB` or `shmem:1`, any number of them. Syslog and `/dev/kmsg` put a message
/// of many lines on one, with its newlines escaped.
fn counters(text: &str) -> Counters {
    let mut words = text
        .split("#012")
        .flat_map(|part| part.split(r"\x0a"))
        .flat_map(|part| part.split([' ', ':']))
        .filter(|word| !word.is_empty());
    let next = || {
        let name =
            words.next().filter(|name| name.starts_with(|c: char| c.is_ascii_lowercase()))?;
        let value = words.next()?;
        Some((name.into(), value.parse().ok().or_else(|| kib(value))?))
    };
    std::iter::from_fn(next).collect()
}

fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    Some(text.split_once(key)?.1)
}

/// The number that the text begins with.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The unit must follow, or the line may have been cut within the number.
fn kib(text: &str) -> Option<u64> {
    let (number, _) = text.split_once(['k', 'K'])?;
    Some(number.parse::<u64>().ok()?.saturating_mul(KIB))
}

fn name(text: &str) -> Text {
    Text::from(text).cut(NAME_BYTES)
}

fn path(text: &str) -> Text {
    Text::from(text).cut(PATH_BYTES)
}
