use insta::assert_snapshot;

use super::{advice, context, plain};
use crate::{
    analysis::samples::*,
    event::{
        Action, Cause, CommandTotal, Event, Exit, GIB, Growth, Holder, Level, MIB, Mount, Omitted,
        Request, Sender, SenderKind, Source, StepRow, Trigger,
    },
    render::{Context, Live, explanation, message},
};

#[track_caller]
fn explained(events: &[Event]) -> String {
    plain(&explanation(events, &context()))
}

fn stamped(mut event: Event) -> Event {
    event.message = message(&event);
    event.fit();
    event
}

/// The node fills while the job is within its limit.
fn squeezed_out() -> Event {
    kill(8192, &[3000]).with(|kill| {
        let oom = oom(kill);
        (oom.level, oom.cause) = (Some(Level::Node), Some(Cause::OutsideJob));
        (oom.limit_bytes, oom.usage_bytes) = (Some(256 * GIB), None);
        (oom.kinds.anon_bytes, oom.kinds.shmem_bytes) = (Some(190 * GIB), Some(60 * GIB));
    })
}

#[test]
fn a_spike_in_one_task_of_a_job_that_carried_on() {
    let task = exits(137, end(Some("0"), Some(2), 189, 300)).with(|end| end.timestamp = at(61));
    assert_snapshot!(explained(&[spike(), task, exits(0, end(Some("batch"), Some(0), 2, 300))]));
}

#[test]
fn a_leak_in_a_gpu_job_at_a_site_with_advice_of_its_own() {
    let leak = kill(8192, &[8180]).with(|kill| {
        oom(kill).history = history(|tick| 980 + tick * 12);
        kill.growth = Some(Growth { bytes_per_second: 120 * MIB, seconds: 45, seconds_left: None });
        slurm(kill).end_time = Some(at(600));
        let request =
            Request { mem_per_cpu_bytes: Some(2 * GIB), gpus: Some(1), ..Request::default() };
        slurm(kill).request = Some(request);
    });
    let context =
        Context { site_advice: Some("Above 4G a CPU, use -p bigmem.".into()), ..context() };
    assert_snapshot!(plain(&explanation(&[leak], &context)));
}

#[test]
fn files_in_tmpfs() {
    assert_snapshot!(explained(&[kill(160, &[19]).with(|kill| {
        let oom = oom(kill);
        (oom.cause, oom.kinds.shmem_bytes) = (Some(Cause::Tmpfs), mib(130));
        oom.mounts = vec![Mount { path: "/dev/shm".into(), used_bytes: 130 * MIB }];
    })]));
}

#[test]
fn a_trigger_in_another_step() {
    assert_snapshot!(explained(&[kill(300, &[160]).with(|kill| {
        let place = event(Action::OomKill, 0, Some("1"), Some(0)).slurm;
        let oom = oom(kill);
        oom.cause = Some(Cause::OtherStep);
        oom.steps.push(StepRow {
            step: Some("1".into()),
            used_bytes: 129 * MIB,
            ..oom.steps[0].clone()
        });
        let (name, thread) = ("java".into(), Some("GC Thread#0".into()));
        oom.trigger = Some(Trigger { pid: Some(31400), name, thread, slurm: place, user: None });
    })]));
}

#[test]
fn ranks_of_mpirun_within_one_task() {
    assert_snapshot!(explained(&[kill(1024, &[90, 91, 92, 380, 90, 90, 91, 89]).with(|kill| {
        slurm(kill).task = Some(0);
        kill.process.as_mut().unwrap().rank = Some(3);
        let oom = oom(kill);
        oom.processes.iter_mut().for_each(|row| (row.rank, row.task) = (row.task, Some(0)));
        oom.tasks.truncate(1);
        oom.commands = vec![CommandTotal {
            user: None,
            name: "python".into(),
            count: 8,
            used_bytes: 1013 * MIB,
        }];
    })]));
}

#[test]
fn a_full_node_as_root_sees_it() {
    let holder = |cgroup: &str, job_id: Option<u32>, gib, ended| Holder {
        cgroup: cgroup.into(),
        job_id,
        user: job_id.map(|_| 1001.into()),
        used_bytes: gib * GIB,
        ended,
    };
    assert_snapshot!(explained(&[squeezed_out().with(|kill| {
        oom(kill).unaccounted_bytes = Some(5 * GIB);
        oom(kill).holders = vec![
            holder("/slurm/job_4700", Some(4700), 150, None),
            holder("/slurm/job_4650", Some(4650), 60, Some(true)),
            holder("/system.slice/gpfs.service", None, 37, None),
        ];
    })]));
}

#[test]
fn two_thousand_kills_among_256_tasks() {
    let sizes: Vec<u64> = (0..256).map(|task| 250 + task % 7).collect();
    let first = stamped(kill(65_536, &sizes));
    let later = (1..2000).map(|n| {
        first.clone().with(|kill| {
            kill.timestamp = at(60 + i64::from(n) / 100);
            slurm(kill).task = Some(n % 256);
            kill.process.as_mut().unwrap().pid += n;
        })
    });
    assert_snapshot!(explained(&[first.clone()].into_iter().chain(later).collect::<Vec<_>>()));
}

#[test]
fn the_first_death_among_nodes_and_how_near_the_others_were() {
    let events = [
        kill(300, &[289]).with(|kill| kill.timestamp = at(64)),
        on("node2", kill(300, &[100, 189])),
        job_end(289, 300),
        on("node2", job_end(289, 300)),
        on("node3", job_end(120, 300)),
    ];
    let of_four = |event: &mut Event| {
        (slurm(event).node_count, slurm(event).node_list) = (Some(4), Some("node[1-4]".into()));
    };
    assert_snapshot!(explained(&events.map(|event| event.with(of_four))));
}

#[test]
fn one_line_of_a_kernel_log_gives_no_more_than_it_says() {
    assert_snapshot!(explained(&[spike().with(|kill| {
        (kill.slurm, kill.oom, kill.host) = (None, Some(Default::default()), Default::default());
        let process = kill.process.as_mut().unwrap();
        (process.args, process.executable, process.parent) = Default::default();
        kill.oomtrace.source = Some(Source::KernelLog);
        kill.oomtrace.log_stamp = Some("12.500 s after boot".into());
    })]));
}

#[test]
fn advice_fits_what_was_full_and_what_filled_it() {
    let caused = |cause| kill(300, &[289]).with(|kill| oom(kill).cause = Some(cause));
    let step = |job| {
        kill(300, &[289]).with(|kill| {
            oom(kill).level = Some(Level::Step);
            oom(kill).job.as_mut().unwrap().limit_bytes = mib(job);
        })
    };
    let cgroup = || kill(300, &[289]).with(|kill| oom(kill).level = Some(Level::Cgroup));
    let cases = [
        ("tasks alike", kill(300, &[72, 72, 72, 73])),
        ("dirty cache", caused(Cause::DirtyCache)),
        ("page tables", caused(Cause::PageTables)),
        ("socket buffers", caused(Cause::Sockets)),
        ("kernel memory", caused(Cause::Kernel)),
        ("swap", kill(300, &[289]).with(|kill| oom(kill).kinds.swap_bytes = mib(100))),
        ("a step in a large job", step(1000)),
        ("a step in a small job", step(400)),
        ("most of the node", kill(200 * 1024, &[200 * 1024])),
        ("all of the node", kill(250 * 1024, &[250 * 1024])),
        ("a full node", squeezed_out()),
        (
            "a node that the job filled",
            squeezed_out().with(|kill| {
                oom(kill).job = Some(StepRow { used_bytes: 240 * GIB, ..StepRow::default() });
            }),
        ),
        ("a NUMA node", squeezed_out().with(|kill| oom(kill).level = Some(Level::Numa))),
        ("a container in the job", cgroup()),
        (
            "a service",
            cgroup().with(|kill| {
                (kill.slurm, oom(kill).cgroup) = (None, Some("/system.slice/a.service".into()))
            }),
        ),
        ("a run", cgroup().with(|kill| (kill.slurm, kill.run) = (None, Some(Default::default())))),
    ];
    let lines = cases.map(|(case, kill)| format!("{case}:\n  {}\n", advice(&explained(&[kill]))));
    assert_snapshot!(lines.concat());
}

#[test]
fn a_requeued_job_is_advised_on_its_latest_attempt() {
    let again = kill(450, &[439])
        .with(|kill| (kill.timestamp, slurm(kill).restart_count) = (at(600), Some(1)));
    assert_snapshot!(explained(&[kill(300, &[289]), again]));
}

#[test]
fn a_kill_in_a_job_that_began_before_the_tracer_says_so() {
    let late = spike().with(|kill| kill.oomtrace.complete = Some(false));
    assert!(explained(&[late]).contains("figures may be too low"));
}

#[test]
fn the_longest_names_still_fit_and_the_message_has_no_arguments() {
    let long = || "漢\n".repeat(200).into();
    let kill = spike().with(|kill| {
        (slurm(kill).step, slurm(kill).node) = (Some("interactive".into()), Some(long()));
        let process = kill.process.as_mut().unwrap();
        (process.name, process.executable) = (long(), Some(long()));
        oom(kill).tasks.iter_mut().for_each(|row| row.largest = Some(long()));
        oom(kill).tasks_omitted = Some(Omitted { count: u64::MAX, bytes: u64::MAX });
    });
    assert!(explained(&[kill.clone(), kill.clone()]).contains("train.py"));
    assert!(message(&kill).len() <= 300 && !message(&kill).contains("train.py"));
}

#[test]
fn watch_explains_a_kill_once_and_is_brief_about_the_rest() {
    let sender = Some(Sender { kind: SenderKind::OomKiller, pid: None, name: None, user: None });
    let used = |event: &mut Event| {
        event.memory = job_end(270, 300).memory;
        memory(event).used_bytes = mib(270);
    };
    let events = [
        Event::new(Action::TracerStart, at(0)).with(|start| {
            start.notes = vec!["Slurm sets no memory limits: add ConstrainRAMSpace=yes to cgroup.conf and restart slurmd".into()];
        }),
        event(Action::NearLimit, 59, None, None).with(used),
        kill(300, &[100, 189]),
        Event { exit: Some(Exit { signal: 9, sender }), ..event(Action::ProcessExit, 60, Some("0"), Some(1)) },
        kill(300, &[189, 100]).with(|kill| kill.process.as_mut().unwrap().pid += 1),
        signalled(15, "slurmstepd", event(Action::ProcessExit, 119, Some("0"), Some(0))),
        job_end(289, 300).with(|end| end.oom_kills = Some(2)),
        Event::new(Action::TracerStop, at(200)),
    ];
    let mut live = Live::new(context());
    assert_snapshot!(plain(
        &events.iter().filter_map(|event| live.render(event)).collect::<String>()
    ));
}

#[test]
fn the_message_of_a_kill_says_who_what_and_why() {
    assert_eq!(
        &*message(&spike()),
        "job 4711 step 0 task 2: python (pid 31337) was killed, out of memory: the job's limit of \
         300 MiB was full (one process)"
    );
}
