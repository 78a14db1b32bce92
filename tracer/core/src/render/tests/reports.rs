use insta::assert_snapshot;

use super::{advice, context, plain};
use crate::{
    analysis::{samples::*, select::Filter},
    event::{Action, Event, GIB, Request, Run, Slowdown, SlowdownCause},
    render::{Leads, report, report_on},
};

#[track_caller]
fn reported(events: &[Event]) -> String {
    if events[0].run.is_some() {
        return plain(&report(events, &context()));
    }
    plain(&report_on(&select("4711", &Filter::default(), events), &Leads::default(), &context()))
}

fn element(index: u32, event: Event) -> Event {
    event.with(|event| {
        let slurm = slurm(event);
        slurm.job_id = Some(4711 + index);
        (slurm.array_job_id, slurm.array_task_id) = (Some(4711), Some(index));
    })
}

#[test]
fn a_job_that_asked_for_ten_times_too_much() {
    let limit = 110 * 1024;
    let script = end(Some("batch"), Some(0), 900, limit).with(|task| {
        task.commands = vec![command("sort", 1, 890, 21.0), command("gzip", 12, 2, 4.5)];
    });
    let task = |task, peak| {
        end(Some("0"), Some(task), peak, limit)
            .with(|end| end.commands = vec![command("solver", 1, peak, 95.0)])
    };
    let job = job_end(11 * 1024, limit).with(|job| {
        memory(job).history = history(|tick| if tick < 150 { 900 } else { tick.min(440) * 25 });
        memory(job).history.iter_mut().for_each(|point| point.ago_ms *= 2);
        memory(job).peak_with_cache_bytes = Some(64 * GIB);
    });
    let steps = [end(Some("batch"), None, 900, limit), end(Some("0"), None, 11_200, limit)];
    let tasks = [script, task(0, 5200), task(1, 2000), task(2, 2050), task(3, 1990)];
    assert_snapshot!(reported(&[&tasks[..], &steps, &[job]].concat()));
}

#[test]
fn a_job_of_256_tasks_on_eight_nodes() {
    let node = |n: u32| {
        let peak = |task: u32| if task == 77 { 1900 } else { 900 + u64::from(task % 40) };
        let tasks =
            (n * 32..n * 32 + 32).map(|task| end(Some("0"), Some(task), peak(task), 40_960));
        let all = (n * 32..n * 32 + 32).map(peak).sum();
        let events = tasks.chain([end(Some("0"), None, all, 40_960), job_end(all, 40_960)]);
        events.map(|event| on(&format!("node{n}"), event)).collect::<Vec<_>>()
    };
    assert_snapshot!(reported(&(0..8).flat_map(node).collect::<Vec<_>>()));
}

#[test]
fn lives_are_joined_and_attempts_kept_apart() {
    let again = |seconds: i64, event: Event| {
        event.with(|event| {
            (event.event.start, event.timestamp) = (Some(at(seconds)), at(seconds + 60));
            (event.event.end, slurm(event).restart_count) = (Some(event.timestamp), Some(1));
        })
    };
    let life = |peak| job_end(peak, 600).with(|life| memory(life).history = history(|_| peak));
    assert_snapshot!(reported(&[
        kill(300, &[289]),
        job_end(289, 300).with(|end| end.oom_kills = Some(1)),
        again(600, end(Some("0"), None, 420, 600)),
        again(600, life(420)),
        again(700, end(Some("1"), None, 100, 600)),
        again(700, life(100)),
    ]));
}

#[test]
fn an_array_with_killed_elements() {
    let peak =
        |index: u32| if index % 97 == 13 { 4000 } else { 600 + u64::from(index * index % 1500) };
    let ends = (0..300).map(|index| element(index, job_end(peak(index), 4096)));
    let kills = [13, 110, 207].map(|index| element(index, kill(4096, &[4000])));
    assert_snapshot!(reported(&ends.chain(kills).collect::<Vec<_>>()));
}

#[test]
fn a_run_without_slurm() {
    let task = end(Some("0"), Some(0), 120, 200)
        .with(|task| task.commands = vec![command("make", 1, 120, 0.4)]);
    let unslurmed =
        |event: Event| Event { run: Some(Run { task: event.task() }), slurm: None, ..event };
    assert_snapshot!(reported(&[task, job_end(120, 200)].map(unslurmed)));
}

#[test]
fn the_request_follows_from_the_peak_only_where_the_peak_can_be_trusted() {
    let per_cpu = Some(Request { mem_per_cpu_bytes: Some(4 * GIB), ..Request::default() });
    let slowdown = Slowdown {
        cause: SlowdownCause::CacheThrashing,
        seconds: 40.0,
        high_bytes: None,
        reread_bytes: None,
    };
    let slowed = Event { slowdown: Some(slowdown), ..event(Action::Slowdown, 50, None, None) };
    let cases = [
        ("a good fit", vec![job_end(750, 1000)]),
        ("too close", vec![job_end(950, 1000)]),
        ("tiny", vec![job_end(5, 1000)]),
        ("by the CPU", vec![job_end(5000, 16_384).with(|job| slurm(job).request = per_cpu)]),
        ("with swap", vec![job_end(950, 1000).with(|job| memory(job).peak_swap_bytes = mib(500))]),
        ("no limit", vec![job_end(950, 0).with(|job| memory(job).limit_bytes = None)]),
        ("running", vec![running(job_end(200, 1000))]),
        ("seen in part", vec![job_end(200, 1000).with(|job| job.oomtrace.complete = Some(false))]),
        ("slowed", vec![slowed, job_end(200, 1000)]),
        ("an array", vec![element(0, job_end(200, 4096)), element(1, job_end(1000, 4096))]),
    ];
    let lines = cases.map(|(case, events)| format!("{case}:\n  {}\n", advice(&reported(&events))));
    assert_snapshot!(lines.concat());
}
