//! The small pieces that sentences are made of.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;

use super::Context;
use crate::event::{Event, Exit, MIB, SenderKind, Size, Text};

const NODE_LIST_BYTES: usize = 70;

pub fn count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count if noun.ends_with('s') => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}

/// The line below a table that has no room for some rows.
pub fn more(rest: usize, noun: &str) -> Option<String> {
    (rest > 0).then(|| format!("and {}", count(rest, &format!("more {noun}"))))
}

/// `3 processes were killed`
pub fn were_killed(kills: u64) -> String {
    format!("{} {} killed", count(kills, "process"), if kills == 1 { "was" } else { "were" })
}

pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 / whole.max(1) as f64 * 100.0 {
        share if share > 0.0 && share < 1.0 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

pub fn size(bytes: Option<u64>) -> String {
    or_blank(bytes.map(Size))
}

pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `289 MiB of its 300 MiB (96%)`
pub fn of_limit(bytes: u64, limit: Option<u64>) -> String {
    let of = |limit| format!(" of its {} ({})", Size(limit), percent(bytes, limit));
    format!("{}{}", Size(bytes), or_blank(limit.map(of)))
}

pub fn seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let two = |large, large_unit, small, small_unit| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match whole {
        _ if seconds < 0.005 => "<0.01 s".into(),
        _ if seconds < 0.095 => format!("{seconds:.2} s"),
        0..10 => format!("{seconds:.1} s"),
        10..120 => format!("{whole} s"),
        120..3600 => two(whole / 60, "min", whole % 60, "s"),
        3600..172_800 => two(whole / 3600, "h", whole % 3600 / 60, "min"),
        _ => two(whole / 86_400, "d", whole % 86_400 / 3600, "h"),
    }
}

/// `30 MiB/s`, or by the minute or hour where that would be under 10 MiB.
pub fn rate(bytes_per_second: u64) -> String {
    let units = [(1, "s"), (60, "min"), (3600, "h")]
        .map(|(seconds, unit)| (bytes_per_second.saturating_mul(seconds), unit));
    let (bytes, unit) = units.into_iter().find(|&(bytes, _)| bytes >= 10 * MIB).unwrap_or(units[2]);
    format!("{}/{unit}", Size(bytes))
}

pub fn millis(ms: u64) -> String {
    seconds(ms as f64 / 1000.0)
}

pub fn duration(duration: SignedDuration) -> String {
    seconds(duration.as_secs_f64())
}

/// The local time in a `strftime` format, or the stamp of a kernel log that gave no full date.
pub fn time(event: &Event, format: &str, context: &Context) -> Option<String> {
    let local = || local_time(event.timestamp, format, context);
    let time = event.oomtrace.log_stamp.as_ref().map_or_else(local, Text::to_string);
    Some(time).filter(|time| !time.is_empty())
}

pub fn local_time(time: Timestamp, format: &str, context: &Context) -> String {
    time.to_zoned_datetime(context.zone.clone()).strftime(format).to_string()
}

/// `a, b and c`, with no more than `most` named.
pub fn list(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > most {
        let more = items.drain(most - 1..).count();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Nodes by name, or where they are many as Slurm lists them: `node[01-16],gpu3`.
pub fn nodes<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: BTreeSet<_> = names.into_iter().collect();
    if names.len() <= 3 {
        return list(names, 3);
    }
    let mut families: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for name in &names {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        match digits.parse() {
            Ok(number) => families.entry((stem, digits.len())).or_default().push(number),
            Err(_) => _ = families.entry((name, 0)).or_default(),
        }
    }
    let family = |((stem, digits), numbers): ((&str, usize), Vec<u32>)| match numbers.len() {
        0 | 1 => format!("{stem}{}", runs(&numbers, digits)),
        _ => format!("{stem}[{}]", runs(&numbers, digits)),
    };
    let text = families.into_iter().map(family).collect::<Vec<_>>().join(",");
    if text.len() <= NODE_LIST_BYTES { text } else { list(names, 4) }
}

/// Ascending numbers as `0-3,7`.
fn runs(numbers: &[u32], digits: usize) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first:0digits$}-{last:0digits$}"),
        _ => format!("{:0digits$}", run[0]),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
}

/// `0-3,7`, or where that is wider than `width`, how many of `noun` they are.
pub fn ranges(numbers: impl IntoIterator<Item = u32>, noun: &str, width: usize) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let text = runs(&numbers, 0);
    if text.len() <= width { text } else { count(numbers.len(), noun) }
}

/// The one value that they share, or how many of `noun` they are.
pub fn one_or_count(values: impl IntoIterator<Item = impl Display + Ord>, noun: &str) -> String {
    let values: BTreeSet<_> = values.into_iter().collect();
    if values.len() > 1 { count(values.len(), noun) } else { or_blank(values.first()) }
}

pub fn capital(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// A name that a user chose, at a length that leaves room for the sentence.
pub fn name(name: &Text) -> Text {
    name.clone().cut(40)
}

/// The id as `squeue` prints it.
pub fn job_id(event: &Event) -> Option<String> {
    let slurm = event.slurm.as_ref()?;
    let element = slurm.array_job_id.zip(slurm.array_task_id).map(|(job, n)| format!("{job}_{n}"));
    let component = slurm.het_job_id.zip(slurm.het_offset).map(|(job, n)| format!("{job}+{n}"));
    let plain = || slurm.job_id.map(|id| id.to_string());
    element.or(component).or_else(plain).or_else(|| Some(slurm.sluid.as_ref()?.to_string()))
}

/// `job 4711`. An array's or heterogeneous job's id is the job's own claim, so the id that the
/// kernel vouches for stands beside it.
pub fn job(event: &Event) -> Option<String> {
    let id = job_id(event)?;
    let raw = event.job_id().filter(|raw| raw.to_string() != id).map(|raw| format!("id {raw}"));
    let attempt = Some(event.restarts()).filter(|&n| n > 0);
    let attempt = attempt.map(|n| format!("attempt {}", u64::from(n) + 1));
    Some(format!("job {id}{}", aside([raw, attempt])))
}

/// ` (a, b)` of those that are known, or nothing.
pub fn aside<const N: usize>(parts: [Option<String>; N]) -> String {
    let text = join(parts, ", ");
    if text.is_empty() { text } else { format!(" ({text})") }
}

pub fn join<const N: usize>(parts: [Option<String>; N], between: &str) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(between)
}

pub fn step(event: &Event) -> Option<String> {
    event.step().map(|step| format!("step {}", name(step)))
}

pub fn task(event: &Event) -> Option<String> {
    event.rank().map(|rank| format!("task {rank}"))
}

/// What to call the owner of the limit.
pub fn the_job(event: &Event) -> &'static str {
    if event.run.is_some() { "the command" } else { "the job" }
}

/// `python (pid 31337)`
pub fn process(event: &Event) -> String {
    let named = event.process.as_ref().map(|p| format!("{} (pid {})", name(&p.name), p.pid));
    named.unwrap_or_else(|| "a process".into())
}

pub fn signal(number: u8) -> String {
    Signal::try_from(i32::from(number)).map_or(format!("signal {number}"), |s| s.to_string())
}

/// How the event's process ended, as a predicate.
pub fn ending(event: &Event) -> Option<String> {
    let Some(Exit { signal: number, sender }) = &event.exit else {
        let process = event.process.as_ref()?;
        let after = process.caught_sigterm.map(|_| " after SIGTERM from slurmstepd".to_owned());
        return Some(format!("exited with status {}{}", process.exit_code?, or_blank(after)));
    };
    let from = match sender.as_ref().map(|sender| (sender.kind, sender)) {
        Some((SenderKind::OomKiller, _)) => return Some("was killed for memory".into()),
        Some((SenderKind::Kernel, _)) => " from the kernel".into(),
        Some((SenderKind::Process, sender)) => {
            let pid = sender.pid.map(|pid| format!("pid {pid}"));
            let uid = sender.user.as_ref().map(|user| format!("uid {}", user.id));
            let name = sender.name.as_ref().map_or("another process".into(), name);
            format!(" from {name}{}", aside([pid, uid]))
        }
        Some((SenderKind::Newer(_), _)) | None => String::new(),
    };
    Some(format!("died of {}{from}", signal(*number)))
}

/// Whether a shell takes the character as it is.
pub fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.,".contains(c)
}
