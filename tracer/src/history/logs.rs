//! Reads events back from logs that were gathered from any number of nodes.
//!
//! A path is a file, a folder, or `-` for standard input. Events may be compressed, repeated, in any
//! order, behind a prefix and among other programs' lines. Parsing JSON is what takes time, so a
//! line is parsed only when a search for plain bytes says that it may be wanted.

use std::{
    collections::HashSet,
    fs::File,
    hash::{BuildHasher, RandomState},
    io, iter,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};
use memchr::{memchr_iter, memmem};
use oomtrace_core::event::{Action, Event, JobRef, SCHEMA, Text};
use serde::{Deserialize, de::DeserializeOwned};
use walkdir::WalkDir;

use super::Found;
use crate::history::input;

/// How many events about the tracer itself are held while the job's hosts are not yet known.
/// Logs with more are read a second time.
const MAX_HELD: usize = 10_000;

/// The job's events, with the `tracer_start`, `tracer_stop` and `events_lost` of the hosts that it
/// ran on: each once, in order of time.
pub fn job(paths: &[impl AsRef<Path>], job: &JobRef) -> Result<Found> {
    let id = job.id.to_string();
    let (mut events, mut coverage, mut seen) = (Vec::new(), Vec::new(), Seen::default());
    let clues = |block: &[u8]| job_ids(block, &id).chain(coverage_clues(block)).collect();
    let tells_of_job = |line: &[u8]| job_ids(line, &id).next().is_some();
    let mut found = search(paths, &clues, &tells_of_job, &mut |event| {
        if job.may_match(&event) && seen.is_new(&event) {
            events.push(event);
        } else if event.is_about_tracer() && coverage.len() < MAX_HELD {
            coverage.push(event);
        }
    })?;

    let hosts: HashSet<Text> = events.iter().map(|event| event.host.name.clone()).collect();
    let mut keep = |event: Event| {
        if event.is_about_tracer() && hosts.contains(&event.host.name) && seen.is_new(&event) {
            events.push(event);
        }
    };
    if coverage.len() < MAX_HELD {
        coverage.into_iter().for_each(keep);
    } else {
        // A pipe cannot be read again. What it said is then missed, and the job counts as unwatched.
        let files: Vec<&Path> = paths
            .iter()
            .map(AsRef::as_ref)
            .filter(|path| path.is_file() || path.is_dir())
            .collect();
        search(&files, &|block| coverage_clues(block).collect(), &|_| false, &mut keep)?;
    }
    events.sort_by_cached_key(|event| {
        (event.timestamp, event.agent.ephemeral_id.clone(), event.event.sequence)
    });
    found.events = events;
    Ok(found)
}

/// Every `oom_kill` once, in the order of the files. Only a hash of each is kept.
pub fn kills(paths: &[impl AsRef<Path>], mut each: impl FnMut(Event)) -> Result<()> {
    let mut seen = Seen::default();
    // Every `task_end` has the key `oom_kills`.
    let clues = |block: &[u8]| {
        let is_whole = |&at: &usize| block.get(at + "oom_kill".len()) != Some(&b's');
        memmem::find_iter(block, "oom_kill").filter(is_whole).collect()
    };
    let outcome = search(paths, &clues, &|_| false, &mut |event| {
        if event.action() == Action::OomKill && seen.is_new(&event) {
            each(event);
        }
    });
    outcome.map(drop)
}

#[derive(Default)]
struct Seen {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Seen {
    fn is_new(&mut self, event: &Event) -> bool {
        self.hashes.insert(self.hasher.hash_one((&event.agent.ephemeral_id, event.event.sequence)))
    }
}

fn coverage_clues(block: &[u8]) -> impl Iterator<Item = usize> {
    memmem::find_iter(block, "tracer_st").chain(memmem::find_iter(block, "events_lost"))
}

/// Where `id` is the value of `job_id`, `array_job_id` or `het_job_id`.
fn job_ids(block: &[u8], id: &str) -> impl Iterator<Item = usize> {
    const KEY: &str = "job_id";
    memmem::find_iter(block, KEY).filter(move |at| {
        let value = block[at + KEY.len()..].iter().skip_while(|byte| b"\\\": \t".contains(byte));
        value.take_while(|byte| byte.is_ascii_digit()).eq(id.as_bytes())
    })
}

/// Finds places in a block whose lines are worth parsing.
type Clues<'a> = &'a dyn Fn(&[u8]) -> Vec<usize>;

/// Whether a damaged line may have changed the answer.
type Matters<'a> = &'a dyn Fn(&[u8]) -> bool;

/// A path that was named must be readable. Within a folder, a file that is not gets a warning.
/// It returns the files that were not read whole, and no events.
fn search(
    paths: &[impl AsRef<Path>],
    clues: Clues,
    matters: Matters,
    each: &mut dyn FnMut(Event),
) -> Result<Found> {
    let mut found = Found::default();
    for path in paths.iter().map(AsRef::as_ref) {
        if !path.is_dir() {
            if !search_file(path, clues, matters, each)? {
                found.could_not_read(path);
            }
            continue;
        }
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let (file, outcome) = match &entry {
                Ok(entry) if !entry.file_type().is_file() => continue,
                Ok(entry) => (entry.path(), search_file(entry.path(), clues, matters, each)),
                Err(error) if error.depth() == 0 => bail!("{error}"),
                Err(error) => (error.path().unwrap_or(path), Err(anyhow!("{error}"))),
            };
            let warn = |error: &_| log::warn!("{error:#}; going on without it");
            if !outcome.inspect_err(warn).unwrap_or(false) {
                found.could_not_read(file);
            }
        }
    }
    Ok(found)
}

/// Says whether every line that `matters` was whole.
fn search_file(
    path: &Path,
    clues: Clues,
    matters: Matters,
    each: &mut dyn FnMut(Event),
) -> Result<bool> {
    let (mut damaged, mut is_sound) = (0, true);
    let search_block = |block: &[u8]| {
        let mut clues = clues(block);
        clues.sort_unstable();
        let mut read_to = 0;
        for at in clues {
            if at < read_to {
                continue;
            }
            let line = input::line_at(block, at);
            read_to = line.end;
            let line = &block[line];
            let events = events(line);
            // The start of an overlong line is gone, and with it any events that were there.
            let is_whole = !events.is_empty() && line.len() < input::MAX_LINE_BYTES;
            if !is_whole && looks_like_an_event(line) {
                damaged += 1;
                is_sound &= !matters(line);
            }
            events.into_iter().for_each(&mut *each);
        }
        Ok(())
    };
    let outcome = match path.to_str() {
        Some("-") => input::blocks(io::stdin().lock(), search_block),
        _ => {
            File::open(path).map_err(Into::into).and_then(|file| input::blocks(file, search_block))
        }
    };
    if damaged > 0 {
        log::warn!(
            "{}: events are left out on {damaged} of its lines: they are cut short, altered, in a \
             newer format, or not one a line (`jq -c` puts them so)",
            path.display()
        );
    }
    outcome.map(|()| is_sound).with_context(|| format!("cannot read {}", path.display()))
}

fn looks_like_an_event(line: &[u8]) -> bool {
    memmem::find(line, b"\"action\"").is_some() || line.trim_ascii().starts_with(b"\"job_id\"")
}

/// A record of `journalctl -o json`, Vector, Fluent Bit or Loki, which holds the line as a string.
#[derive(Deserialize)]
struct Wrapper {
    #[serde(alias = "MESSAGE", alias = "log", alias = "line")]
    message: String,
}

fn events(line: &[u8]) -> Vec<Event> {
    let mut events: Vec<Event> = objects(line).collect();
    if events.is_empty() {
        for Wrapper { message } in objects(line) {
            events.extend(objects(message.as_bytes()));
        }
    }
    events.retain(|event| event.oomtrace.schema == SCHEMA);
    events
}

/// A prefix can have braces too, and a log store can put events inside an object of its own.
fn objects<T: DeserializeOwned>(mut line: &[u8]) -> impl Iterator<Item = T> {
    const FALSE_STARTS: usize = 4;
    iter::from_fn(move || {
        let (object, rest) = memchr_iter(b'{', line).take(FALSE_STARTS).find_map(|at| {
            let mut stream = serde_json::Deserializer::from_slice(&line[at..]).into_iter();
            Some((stream.next()?.ok()?, &line[at + stream.byte_offset()..]))
        })?;
        line = rest;
        Some(object)
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use flate2::{Compression, write::GzEncoder};
    use jiff::Timestamp;
    use proptest::prelude::*;
    use tempfile::TempDir;

    use super::*;
    use crate::{host::Stamper, seeded};
    use oomtrace_core::event::{Host, Slurm};

    /// What a node logs: a start, a kill in each of `jobs` one second apart, and a stop.
    fn log(host: &str, start: i64, jobs: &[u32]) -> Vec<Event> {
        let mut stamper = Stamper::new(Host { name: host.into(), memory_bytes: None });
        let kills = jobs.iter().map(|&id| (Action::OomKill, Some(id)));
        let all = [(Action::TracerStart, None)]
            .into_iter()
            .chain(kills)
            .chain([(Action::TracerStop, None)]);
        let stamp = |((action, job_id), second): ((_, Option<u32>), _)| {
            let slurm = job_id.map(|_| Slurm { job_id, ..Slurm::default() });
            let event = Event::new(action, Timestamp::from_second(second).unwrap());
            stamper.stamp(Event { slurm, message: "words".into(), ..event })
        };
        all.zip(start..).map(stamp).collect()
    }

    fn text(events: &[Event], dress: impl Fn(String) -> String) -> String {
        events.iter().map(|event| dress(event.to_line()) + "\n").collect()
    }

    fn folder(text: impl AsRef<[u8]>) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("events.log"), text).unwrap();
        folder
    }

    #[test]
    fn a_job_comes_with_the_tracers_of_its_own_hosts_in_order_of_time() {
        let (n1, n2, n3) = (log("n1", 20, &[7, 77]), log("n2", 10, &[7]), log("n3", 0, &[70]));
        let folder = folder(text(&[&*n1, &n3].concat(), |line| line));
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(text(&n2, |line| line).as_bytes()).unwrap();
        fs::create_dir(folder.path().join("old")).unwrap();
        fs::write(folder.path().join("old/n2.gz"), gzip.finish().unwrap()).unwrap();
        assert_eq!(job(&[&folder], &7.into()).unwrap().events, [&n2, &n1[..2], &n1[3..]].concat());
    }

    #[test]
    fn an_event_is_found_however_a_pipeline_dressed_it() {
        let events = log("n1", 0, &[7]);
        let dresses: [fn(String) -> String; 4] = [
            |line| format!("Jan  2 03:04:05 n1 oomtrace[9]: {{x}} {line}\r"),
            |line| line.replace("\":", "\" : ").replace(",\"", ", \""),
            |line| serde_json::json!({"_PID": "9", "MESSAGE": line}).to_string(),
            |line| format!(r#"{{"_index": "logs", "_source": {line}}}"#),
        ];
        for dress in dresses {
            assert_eq!(job(&[folder(text(&events, dress))], &7.into()).unwrap().events, events);
        }
    }

    #[test]
    fn an_array_on_one_line_gives_all_its_events() {
        let events = log("n1", 0, &[7, 7]);
        assert_eq!(
            job(&[folder(serde_json::to_vec(&events).unwrap())], &7.into()).unwrap().events,
            events
        );
    }

    #[test]
    fn the_tracers_of_a_large_cluster_do_not_crowd_out_those_of_the_job() {
        let (others, ours) = (log("n1", 0, &[]), log("n2", 0, &[7]));
        let text = text(&others, |line| line).repeat(MAX_HELD / 2) + &text(&ours, |line| line);
        assert_eq!(job(&[folder(text)], &7.into()).unwrap().events, ours);
    }

    #[test]
    fn a_file_that_is_unreadable_or_has_a_cut_line_of_the_job_is_listed() {
        let logs = folder(text(&log("n1", 0, &[7]), |line| line));
        let cut = |job| text(&log("n2", 0, &[job]), |line| line[..line.len() - 9].into());
        for (name, text) in [("ours", cut(7)), ("theirs", cut(8)), ("zip", "PK\x03\x04".into())] {
            fs::write(logs.path().join(name), text).unwrap();
        }
        let unread = job(&[&logs], &7.into()).unwrap().unread;
        let names: Vec<_> = unread.iter().filter_map(|path| path.rsplit('/').next()).collect();
        assert_eq!(names, ["ours", "zip"]);
    }

    #[test]
    fn a_path_that_cannot_be_read_is_named() {
        let error = job(&["/no/such.log"], &7.into()).unwrap_err();
        assert_eq!(error.to_string(), "cannot read /no/such.log");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn order_repeats_cut_lines_and_noise_change_nothing(
            order in Just([0, 0, 1, 1, 2, 3, 3]).prop_shuffle(),
            cut in 0..150_usize,
            noise: Vec<u8>,
        ) {
            let events = log("n1", 0, &[7, 7]);
            let lines = text(&order.map(|at| events[at].clone()), |line| format!("{}\n{line}", &line[..cut]));
            let paths = [folder([lines.as_bytes(), &noise].concat())];
            prop_assert_eq!(job(&paths, &7.into()).unwrap().events, events);
            let mut count = 0;
            kills(&paths, |_| count += 1).unwrap();
            prop_assert_eq!(count, 2);
        }
    }
}
