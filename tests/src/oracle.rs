//! Holds the tracer's kills against the kernel's log: none missing, none extra, none twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, OpenOptions},
    io::{ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::{Fields, Lab, Tracer, poll, process::read, sandbox::Sandbox, tracer::DELAY};

/// Lines of `TID PID` from `workload`, for the log names threads and events name processes.
const THREADS: &str = "/run/lab/threads";
/// The same, for each `workload` that is meant to be killed.
const DOOMED: &str = "/run/lab/doomed";

#[derive(Clone, Debug, Default)]
struct Kill {
    uid: u32,
    /// When each process that had this id was killed, in microseconds. A storm uses ids again.
    times: Vec<u64>,
    /// From the `oom-kill:` line, which is rate limited.
    scene: Option<Scene>,
}

#[derive(Clone, Debug)]
struct Scene {
    constraint: String,
    oom_memcg: Option<String>,
    task_memcg: String,
}

pub struct Oracle {
    /// By thread id.
    logged: Arc<Mutex<BTreeMap<u64, Kill>>>,
    /// Processes whose faults have failed a scenario already.
    blamed: Mutex<BTreeSet<u64>>,
}

impl Oracle {
    pub fn start() -> Self {
        let logged = Arc::default();
        let flags = nix::libc::O_NONBLOCK;
        let mut log = OpenOptions::new().read(true).custom_flags(flags).open("/dev/kmsg").unwrap();
        log.seek(SeekFrom::End(0)).unwrap();
        let kills = Arc::clone(&logged);
        thread::spawn(move || follow(log, &kills));
        Self { logged, blamed: Mutex::default() }
    }

    /// Another scenario's kill may be in one record and not yet in the other, so a fault counts
    /// only if it lasts.
    pub fn check(&self, tracer: &Tracer, sandbox: &Sandbox) {
        let mut faults = self.faults(tracer, sandbox);
        poll(DELAY, || {
            if !faults.is_empty() {
                let now = self.faults(tracer, sandbox);
                faults.retain(|pid, fault| now.get(pid).map(|now| fault.clone_from(now)).is_some());
            }
            faults.is_empty().then_some(())
        });
        self.blamed.lock().unwrap().extend(faults.keys());
        let lines: Vec<_> = faults.iter().map(|(pid, fault)| format!("{pid}: {fault}")).collect();
        assert!(lines.is_empty(), "the kernel's log disagrees:\n{}", lines.join("\n"));
    }

    /// The processes of a scenario's jobs that the log says were killed, though they were not
    /// meant to be. Only events tell whose job a victim was in, for that line is rate limited.
    pub fn unplanned(&self, lab: &Lab) -> Vec<String> {
        let jobs = lab.sh(lab.root, "squeue --noheader --states=all --format='%A %Z'").stdout;
        let is_own = |kill: &Value| {
            let own = format!("{} {}", kill.at("slurm.job_id"), lab.folder.display());
            jobs.lines().any(|job| job == own)
        };
        let (logged, doomed) = (self.by_process(), processes_by_thread(DOOMED));
        let is_unplanned = |pid| logged.contains_key(&pid) && !doomed.values().any(|it| *it == pid);
        let kills = lab.tracer().events(json!({"event.action": "oom_kill"}));
        kills
            .iter()
            .filter(|kill| is_own(kill) && is_unplanned(kill.number("process.pid")))
            .map(|kill| format!("{} (pid {})", kill.at("process.name"), kill.at("process.pid")))
            .collect()
    }

    fn faults(&self, tracer: &Tracer, sandbox: &Sandbox) -> BTreeMap<u64, String> {
        let logged = self.by_process();
        let mut traced = BTreeMap::<u64, Vec<Value>>::new();
        for event in tracer.events(json!({"event.action": "oom_kill"})) {
            traced.entry(event.number("process.pid")).or_default().push(event);
        }
        let blamed = self.blamed.lock().unwrap().clone();
        let fault = |pid: &u64| {
            let (kill, events) = (logged.get(pid), traced.get(pid).map_or(&[][..], Vec::as_slice));
            let ours_by_log = kill.is_some_and(|kill| {
                sandbox.owns(Some(kill.uid), kill.scene.as_ref().map(|scene| &*scene.task_memcg))
            });
            let ours_by_event = events.iter().any(|event| {
                let uid = event.at("user.id").as_str().and_then(|id| id.parse().ok());
                sandbox.owns(uid, event.at("process.cgroup").as_str())
            });
            if blamed.contains(pid) || !(ours_by_log || ours_by_event) {
                return None;
            }
            match (kill, events) {
                (_, []) => Some(format!("no event for {kill:?}")),
                (Some(kill), [first, ..]) if kill.times.len() == events.len() => {
                    compare(kill.scene.as_ref()?, first)
                }
                // A process that shared the victim's memory has no line of its own.
                (None, [event]) => match event.at("oom.died_with_pid").as_u64() {
                    Some(victim) if logged.contains_key(&victim) => None,
                    _ => Some(format!("not in the log: {event}")),
                },
                (_, events) => Some(format!("{} events", events.len())),
            }
        };
        logged.keys().chain(traced.keys()).filter_map(|pid| Some((*pid, fault(pid)?))).collect()
    }

    fn by_process(&self) -> BTreeMap<u64, Kill> {
        let owners = processes_by_thread(THREADS);
        let mut kills = BTreeMap::<u64, Kill>::new();
        for (tid, kill) in self.logged.lock().unwrap().iter() {
            let entry = kills.entry(*owners.get(tid).unwrap_or(tid)).or_default();
            *entry = Kill { scene: entry.scene.take().or(kill.scene.clone()), ..kill.clone() };
        }
        kills
    }
}

fn processes_by_thread(register: &str) -> BTreeMap<u64, u64> {
    let ids = |line: &str| {
        let (tid, pid) = line.split_once(' ')?;
        tid.parse().ok().zip(pid.parse().ok())
    };
    read(register).lines().filter_map(ids).collect()
}

/// Reads all the time, because a storm of kills wraps the kernel's buffer within seconds.
fn follow(mut log: File, kills: &Mutex<BTreeMap<u64, Kill>>) {
    let scene_line =
        r"oom-kill:constraint=(\w+).*?(?:oom_memcg=(.*?))?,task_memcg=(.*?),task=.*,pid=(\d+),uid=";
    let scene_line = Regex::new(scene_line).unwrap();
    let kill_line = Regex::new(r"Killed process (\d+) .* UID:(\d+)").unwrap();
    let mut copy = File::create("/run/lab/logs/kernel.log").unwrap();
    let mut scenes = BTreeMap::<u64, Scene>::new();
    let mut buffer = [0; 8192];
    loop {
        let record = match log.read(&mut buffer) {
            Ok(length) => String::from_utf8_lossy(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(200));
                continue;
            }
            Err(error) => format!("the log was cut: {error}\n").into(),
        };
        copy.write_all(record.as_bytes()).unwrap();
        if record.contains("oom-kill:")
            && let Some(found) = scene_line.captures(&record)
        {
            let (constraint, task_memcg) = (found[1].to_owned(), found[3].to_owned());
            let oom_memcg = found.get(2).map(|path| path.as_str().to_owned());
            scenes.insert(found[4].parse().unwrap(), Scene { constraint, oom_memcg, task_memcg });
        } else if record.contains("Killed process")
            && let Some(found) = kill_line.captures(&record)
        {
            let (tid, uid) = (found[1].parse().unwrap(), found[2].parse().unwrap());
            let time: u64 = record.split(',').nth(2).unwrap().parse().unwrap();
            let (mut kills, scene) = (kills.lock().unwrap(), scenes.remove(&tid));
            let times =
                &mut kills.entry(tid).or_insert(Kill { uid, scene, times: Vec::new() }).times;
            // A group kill can log one thread twice, within moments.
            if times.last().is_none_or(|last| time - last > 3_000_000) {
                times.push(time);
            }
        }
    }
}

/// How an event differs from the kernel's account of the same kill.
fn compare(scene: &Scene, event: &Value) -> Option<String> {
    let mut expected = json!({"process.cgroup": scene.task_memcg});
    match &*scene.constraint {
        "CONSTRAINT_MEMCG" => expected["oom.cgroup"] = json!(scene.oom_memcg),
        "CONSTRAINT_NONE" => expected["oom.level"] = json!("node"),
        _ => expected["oom.level"] = json!("numa"),
    }
    // The lab's own Slurm, and no imitation of it, has the node's name above its jobs.
    let of_slurm = ["/slurm_lab", "_slurmstepd.scope/"].map(|mark| scene.task_memcg.contains(mark));
    if of_slurm.contains(&true) {
        let name = |prefix| scene.task_memcg.split('/').find_map(|name| name.strip_prefix(prefix));
        let number = |prefix| name(prefix).and_then(|digits| digits.parse::<u32>().ok());
        let step = name("step_");
        expected["slurm.step"] = json!(step);
        expected["slurm.task"] = json!(number("task_").filter(|_| step != Some("extern")));
        if let Some(job_id) = number("job_") {
            expected["slurm.job_id"] = json!(job_id);
        }
    }
    (!event.has(&expected)).then(|| format!("the log has {expected}, the event is {event}"))
}
