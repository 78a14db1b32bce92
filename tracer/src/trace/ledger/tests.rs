use std::time::Duration;

use bytemuck::Zeroable;
use nix::time::ClockId;
use oomtrace_core::event::{Cause, Host, Level, MAX_LINE_BYTES, MIB};
use proptest::prelude::*;
use tracer_common::record::{self, CgroupPath, Counters, Kill, Started, full};

use super::*;
use crate::host::Stamper;

const JOB: &str = "/system.slice/n1_slurmstepd.scope/job_7";
const LIMIT: u64 = 300 * MIB;
/// The keys of the job, its step, the step's `user`, and its first task.
const KEYS: [Key; 4] = [10, 11, 12, 100];

/// Each cgroup ran one process of each name, and no file can be read.
struct Fake;

impl Lookup for Fake {
    fn command(&self, _: CommandKey) -> Option<CommandTotals> {
        Some(CommandTotals { count: 1, peak: MIB, ..CommandTotals::default() })
    }

    fn take_command(&mut self, key: CommandKey) -> Option<CommandTotals> {
        self.command(key)
    }

    fn request(&mut self, _: &[u64]) {}

    fn stat(&self, _: &str) -> Option<Stat> {
        None
    }

    fn is_empty(&self, _: &str) -> bool {
        false
    }

    fn high_events(&self, _: &str) -> Option<u64> {
        None
    }

    fn job_id(&self, _: &str) -> Option<u32> {
        None
    }

    fn site(&mut self, _: &str, _: Option<&str>) -> Option<Site> {
        None
    }

    fn cpu_ns(&self, _: u32) -> Option<u64> {
        None
    }
}

fn kernel_path(text: &str) -> CgroupPath {
    let names: Vec<u8> = text[1..].rsplit('/').flat_map(|name| name.bytes().chain([0])).collect();
    let mut path = CgroupPath { len: names.len() as u32, is_whole: 1, ..Zeroable::zeroed() };
    path.names[..names.len()].copy_from_slice(&names);
    path
}

fn made(key: Key, parent: Key, below_job: &str, origin: u64) -> Body {
    let path = kernel_path(&format!("{JOB}{below_job}"));
    Body::Made(Box::new(Made { key, parent, origin, path, ..Zeroable::zeroed() }))
}

fn counters() -> Counters {
    Counters { usage: LIMIT, watermark: LIMIT, max: LIMIT, high: u64::MAX, ..Counters::default() }
}

fn reading(key: Key, occasion: u64, own: u64) -> Body {
    let reading = Reading {
        key,
        occasion,
        own,
        peak: own,
        limit: LIMIT,
        counters: counters(),
        ..Reading::default()
    };
    Body::Reading(Box::new(reading))
}

fn who(task: u64) -> Who {
    Who {
        key: KEYS[3] + task,
        pid: 500 + task as u32,
        uid: 1000,
        name: *b"solver\0\0\0\0\0\0\0\0\0\0",
        start: 1,
    }
}

/// The life of a job whose tasks hold 200 MiB in the last and 100 MiB among the rest. The last dies.
fn life(tasks: u64) -> Vec<Body> {
    let [job, step, user, first] = KEYS;
    let size = |task| if task == tasks - 1 { 200 * MIB } else { 100 * MIB / (tasks - 1) };
    let task_path = |task| format!("/step_0/user/task_{task}");
    let mut records = vec![
        made(job, 0, "", origin::ROOT),
        made(step, job, "/step_0", origin::ROOT),
        made(user, step, "/step_0/user", origin::ROOT),
    ];
    for task in 0..tasks {
        let Who { key, pid, uid, name, .. } = who(task);
        records.push(made(key, user, &task_path(task), origin::ROOT));
        records.push(Body::Started(Box::new(Started { key, exec_id: 1, pid, uid })));
        records.push(Body::CommandKey(Box::new(CommandKey { group: key, name })));
    }
    records.extend([job, step, user].map(|key| reading(key, occasion::OOM, 0)));
    for task in 0..tasks {
        let process = Resident {
            who: who(task),
            occasion: occasion::OOM,
            anon: size(task),
            ..Resident::default()
        };
        records.extend([
            reading(first + task, occasion::OOM, size(task)),
            Body::Resident(Box::new(process)),
        ]);
    }
    let oom = record::Oom {
        id: 1,
        full: full::CGROUP,
        full_key: job,
        counters: counters(),
        used: LIMIT,
        anon: LIMIT,
        is_whole: 1,
        trigger: who(0),
        ..record::Oom::default()
    };
    let kill = Kill {
        oom,
        victim: who(tasks - 1),
        anon: 200 * MIB,
        job_depth: 3,
        victim_path: kernel_path(&format!("{JOB}{}", task_path(tasks - 1))),
        full_path: kernel_path(JOB),
        ..Zeroable::zeroed()
    };
    // The kernel may pick the same process twice.
    records.extend([kill; 2].map(|kill| Body::Kill(Box::new(kill))));
    records.extend((0..tasks).map(|task| reading(first + task, occasion::REMOVED, size(task))));
    records.extend([user, step, job].map(|key| reading(key, occasion::REMOVED, LIMIT)));
    records
}

fn fold(records: Vec<Body>) -> (Ledger, Vec<Event>) {
    let ((ledger, events), mut stamper) = (fold_unstamped(records), Stamper::new(Host::default()));
    (ledger, events.into_iter().map(|event| stamper.stamp(event)).collect())
}

fn fold_unstamped(records: Vec<Body>) -> (Ledger, Vec<Event>) {
    let mut ledger = Ledger::new(Machine {
        name: "host".into(),
        memory_bytes: None,
        numa_nodes: vec![0],
        version: Version::V2,
        boot_id: "boot".into(),
        start: 0,
        large_bytes: u64::MAX,
    });
    for (time, body) in (1..).zip(records) {
        ledger.fold(Record { time, body }, &mut Fake);
    }
    let events = ledger.take_events();
    (ledger, events)
}

#[test]
fn a_whole_life_gives_the_kill_then_each_end() {
    use Action::*;
    let (_, events) = fold(life(3));
    let actions: Vec<_> = events.iter().map(Event::action).collect();
    assert_eq!(actions, [OomKill, TaskEnd, TaskEnd, TaskEnd, StepEnd, JobEnd]);
    let kills: Vec<_> = events[1..].iter().filter_map(|event| event.oom_kills).collect();
    assert_eq!(kills, [0, 0, 1, 1, 1]);

    let oom = events[0].oom.as_ref().unwrap();
    assert_eq!((oom.level, oom.cause), (Some(Level::Job), Some(Cause::OneProcess)));
    let tasks: Vec<_> =
        oom.tasks.iter().map(|row| (row.task.unwrap(), row.used_bytes / MIB)).collect();
    assert_eq!(tasks, [(2, 200), (0, 50), (1, 50)]);
    assert_eq!((oom.steps[0].used_bytes, events[0].uid()), (LIMIT, Some(1000)));
}

#[test]
fn a_kill_among_256_tasks_fits_a_log_line_and_accounts_for_every_task() {
    let (_, events) = fold(life(256));
    assert!(events[0].to_line().len() <= MAX_LINE_BYTES);
    let oom = events[0].oom.as_ref().unwrap();
    let (omitted, shown) = (oom.tasks_omitted.unwrap(), oom.tasks.iter().map(|row| row.used_bytes));
    assert_eq!((oom.tasks[0].task, oom.tasks.len() as u64 + omitted.count), (Some(255), 256));
    assert_eq!(shown.sum::<u64>() + omitted.bytes, oom.job.as_ref().unwrap().used_bytes);
}

#[test]
fn memory_that_an_exiting_process_still_holds_is_blamed_on_nothing() {
    let mut records = life(3);
    records.retain(|body| !matches!(body, Body::Resident(_)));
    for body in &mut records {
        if let Body::Kill(kill) = body {
            kill.anon = MIB;
        }
    }
    let oom = fold(records).1.remove(0).oom.unwrap();
    assert_eq!((oom.cause, oom.kinds.shmem_bytes), (None, Some(0)));
}

#[test]
fn a_task_folder_that_a_user_made_counts_toward_the_step() {
    let [job, step, _, task] = KEYS;
    let records = vec![
        made(job, 0, "", origin::ROOT),
        made(step, job, "/step_0", origin::ROOT),
        made(task, step, "/step_0/task_7", origin::USER),
    ];
    let event = fold(records).0.event(Action::Snapshot, 0, task);
    assert_eq!((event.step(), event.task()), (Some(&"0".into()), None));
}

#[test]
fn cgroups_nested_at_any_depth_end_with_their_job() {
    let nest =
        (1..20_000).map(|depth| made(KEYS[0] + depth, KEYS[0] + depth - 1, "/a", origin::USER));
    let job = [made(KEYS[0], 0, "", origin::ROOT)].into_iter().chain(nest);
    let (ledger, events) = fold(job.chain([reading(KEYS[0], occasion::REMOVED, 0)]).collect());
    assert_eq!((ledger.cgroups().len(), events.len()), (0, 1));
}

#[test]
fn each_of_5000_victims_of_one_oom_costs_what_each_of_500_does() {
    let seconds_a_victim = |tasks: u64| {
        let mut records = life(tasks);
        let at = records.iter().position(|body| matches!(body, Body::Kill(_))).unwrap();
        let Body::Kill(first) = records[at].clone() else { unreachable!() };
        let victim = |task| Kill { victim: who(task), anon: 100 * MIB / (tasks - 1), ..*first };
        records.splice(at + 1.., (0..tasks - 1).map(|task| Body::Kill(victim(task).into())));
        let cpu = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        let (start, events) = (cpu(), fold_unstamped(records).1);
        let spent = cpu() - start;
        for kill in &events {
            let oom = kill.oom.as_ref().unwrap();
            let rest = oom.processes_omitted.unwrap();
            assert_eq!(
                (oom.tasks[0].task, oom.processes.len() as u64 + rest.count),
                (kill.task(), tasks)
            );
        }
        assert_eq!(events.len() as u64, tasks);
        spent.as_secs_f64() / tasks as f64
    };
    let (few, many) = (seconds_a_victim(500), seconds_a_victim(5000));
    assert!(many < 3.0 * few, "{few} s, then {many} s");
}

#[test]
fn a_plugins_program_leaves_the_job_to_its_user_and_roots_own_job_stays_roots() {
    let owner = |programs: [(u32, u64); 2]| {
        let mut records = life(2);
        records.truncate(4);
        let started = |(uid, exec_id)| Started { key: KEYS[3], exec_id, pid: 1, uid };
        records.extend(programs.map(|program| Body::Started(started(program).into())));
        fold(records).0.event(Action::Snapshot, 0, KEYS[0]).uid()
    };
    assert_eq!(owner([(0, 5), (1000, 5)]), Some(1000));
    assert_eq!(owner([(0, 5), (1000, 6)]), Some(0));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn in_any_order_and_with_any_loss_a_kill_is_told_once_and_nothing_is_left(
        records in (2..6u64).prop_flat_map(|tasks| {
            let all = life(tasks);
            let some = proptest::sample::subsequence(all.clone(), 0..=all.len());
            prop_oneof![some.clone(), some.prop_shuffle()]
        }),
    ) {
        let victim = records.iter().find_map(|body| if let Body::Kill(kill) = body { Some(kill.victim) } else { None });
        let (mut ledger, events) = fold(records);

        let kills = events.iter().filter(|event| event.action() == Action::OomKill);
        let told: Vec<_> = kills.map(|kill| (kill.job_id(), kill.task(), kill.oom.as_ref().unwrap().level)).collect();
        let right = victim.map(|victim| (Some(7), Some(victim.pid - 500), Some(Level::Job)));
        prop_assert_eq!(told, Vec::from_iter(right));
        let ends: Vec<_> = events.iter().map(|event| (event.action(), event.task())).collect();
        prop_assert_eq!(ends.iter().collect::<HashSet<_>>().len(), ends.len());

        let gone = ledger.cgroups().chain(ledger.command_names.keys().copied()).collect();
        ledger.reconcile(u64::MAX, HashSet::new(), gone, &mut Fake);
        prop_assert!(ledger.cgroups().len() + ledger.jobs().len() + ledger.command_names.len() == 0);
    }
}
