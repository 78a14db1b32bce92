//! Which events are one job's, and when they allow an all-clear.

use super::{
    Doubt, Verdict,
    claims::{self, SlurmRecord},
    jobs,
    samples::*,
    select::{Filter, Reach, Selection},
};
use crate::event::{Action, Event, Lost, MIB, Slurm, Source, Unconfirmed};

const DAY: i64 = 86_400;

/// A job of two minutes with one step, that begins at `start` and whose peak marks it.
fn job(start: i64, step: &str, peak: u64, edit: impl Fn(&mut Event)) -> Vec<Event> {
    let events =
        [end(Some(step), Some(0), peak, 900), end(Some(step), None, peak, 900), job_end(peak, 900)];
    events.map(|event| later(start, event).with(&edit)).into()
}

fn plain(_: &mut Event) {}

fn with(edit: impl Fn(&mut Slurm)) -> impl Fn(&mut Event) {
    move |event| edit(slurm(event))
}

fn element(id: u32, index: u32) -> impl Fn(&mut Event) {
    with(move |it| {
        (it.job_id, it.array_job_id, it.array_task_id) = (Some(id), Some(4711), Some(index))
    })
}

fn peaks(selection: &Selection) -> Vec<u64> {
    let ends = selection.events.iter().filter(|event| event.action() == Action::JobEnd);
    ends.map(|end| end.peak().unwrap() / MIB).collect()
}

fn meant(asked: &str, filter: Filter, jobs: &[Vec<Event>]) -> Vec<u64> {
    peaks(&select(asked, &filter, &jobs.concat()))
}

fn verdict(asked: &str, events: &[Event]) -> Verdict {
    Verdict::of(&select(asked, &Filter::default(), events))
}

#[test]
fn jobs_that_share_a_number_are_kept_apart_by_any_difference() {
    let elsewhere = |event: &mut Event| *event = on("node2", event.clone());
    let named = |name: &'static str| with(move |it| it.cluster = Some(name.into()));
    let started = |second| with(move |it| it.start_time = Some(at(second)));
    let pairs = [
        ("a second batch step", job(0, "batch", 1, plain), job(121, "batch", 2, plain)),
        ("a step again", job(0, "0", 1, plain), job(121, "0", 2, plain)),
        ("a step again elsewhere", job(0, "0", 1, plain), job(200, "0", 2, elsewhere)),
        ("a step after the batch", job(0, "batch", 1, plain), job(200, "0", 2, elsewhere)),
        ("a batch after a step", job(0, "0", 1, plain), job(200, "batch", 2, plain)),
        ("clusters", job(0, "0", 1, named("a")), job(1, "0", 2, named("b"))),
        ("owners", job(0, "0", 1, plain), job(121, "1", 2, |it| it.user = Some(7.into()))),
        ("start times", job(0, "0", 1, started(0)), job(121, "1", 2, started(121))),
        ("months", job(0, "0", 1, plain), job(154 * DAY, "1", 2, plain)),
    ];
    for (difference, first, second) in pairs {
        let selection = select("4711", &Filter::default(), &[first, second].concat());
        assert_eq!((peaks(&selection), selection.namesakes.len()), (vec![2], 1), "{difference}");
    }
}

#[test]
fn one_jobs_lives_nodes_and_attempts_are_joined() {
    let node2 = |restarts: Option<u32>| {
        move |event: &mut Event| {
            *event = on("node2", event.clone());
            let claims = Unconfirmed { restart_count: restarts, ..Unconfirmed::default() };
            slurm(event).unconfirmed = restarts.map(|_| claims);
        }
    };
    let events = [
        job(0, "batch", 1, plain),
        job(1, "0", 2, node2(None)),
        job(130, "batch", 3, with(|it| it.restart_count = Some(1))),
        job(131, "0", 4, node2(Some(1))),
    ];
    let selection = select("4711", &Filter::default(), &events.concat());
    let [job] = &jobs(&selection.events)[..] else { panic!("{selection:?}") };
    assert_eq!(job.attempts.iter().map(|it| it.nodes.len()).collect::<Vec<_>>(), [2, 2]);
    assert_eq!(Verdict::of(&selection), Verdict::Spared);
}

#[test]
fn a_kill_whose_job_has_no_end_on_record_is_not_a_later_jobs() {
    let cgroup = |id: &'static str| with(move |it| it.cgroup_id = Some(id.into()));
    let found_running = job(500, "0", 2, |event| {
        event.event.start = None;
        cgroup("b")(event);
    });
    let events = [vec![kill(300, &[290]).with(cgroup("a"))], found_running].concat();
    assert_ne!(verdict("4711", &events), Verdict::Killed);
}

#[test]
fn a_kill_from_the_kernels_log_joins_its_job_although_its_clock_is_off() {
    let logged = later(62, kill(300, &[290])).with(|kill| {
        (kill.oomtrace.source, kill.user) = (Some(Source::KernelLog), Some(0.into()));
        slurm(kill).step = Some("batch".into());
    });
    let selection =
        select("4711", &Filter::default(), &[job(0, "batch", 1, plain), vec![logged]].concat());
    assert_eq!((Verdict::of(&selection), peaks(&selection)), (Verdict::Killed, vec![1]));
}

#[test]
fn a_cluster_an_owner_or_a_time_picks_an_earlier_job() {
    let first =
        job(0, "batch", 1, |it| (it.user, slurm(it).cluster) = (Some(7.into()), Some("a".into())));
    let jobs = [first, job(DAY, "batch", 2, with(|it| it.cluster = Some("b".into())))];
    let any = Filter::default;
    assert_eq!(meant("4711", Filter { cluster: Some("a".into()), ..any() }, &jobs), [1]);
    assert_eq!(meant("4711", Filter { owner: Some(7), ..any() }, &jobs), [1]);
    assert_eq!(meant("4711", Filter { begun_by: Some(at(DAY - 1)), ..any() }, &jobs), [1]);
    assert_eq!(meant("4711", Filter { begun_by: Some(at(-1)), ..any() }, &jobs), [0; 0]);
}

#[test]
fn inside_a_job_its_id_means_neither_a_sibling_nor_an_earlier_job() {
    let inside = |is_running| Filter {
        reach: Reach::OwnAttempt { start_time: None, is_running },
        ..Filter::default()
    };
    let array = [job(0, "batch", 1, element(4712, 0)), job(1, "batch", 2, element(4711, 1))];
    assert_eq!(meant("4711", inside(false), &array), [2]);
    assert_eq!(meant("4711", inside(true), &array), [0; 0]);
}

#[test]
fn two_arrays_with_one_id_are_kept_apart() {
    let arrays = [
        job(0, "batch", 1, element(4712, 0)),
        job(1, "batch", 2, element(4711, 1)),
        job(DAY, "batch", 3, element(4712, 0)),
        job(DAY + 1, "batch", 4, element(4713, 1)),
    ];
    assert_eq!(meant("4711", Filter::default(), &arrays[..3]), [3]);
    assert_eq!(meant("4711", Filter::default(), &arrays), [3, 4]);
}

#[test]
fn a_job_that_repeats_an_elements_variables_is_not_that_element() {
    let heir = job(300, "batch", 2, element(4800, 5));
    let bobs = job(400, "batch", 3, |it| {
        element(4801, 6)(it);
        it.user = Some(7.into());
    });
    let jobs = [job(0, "batch", 1, element(4711, 5)), heir, bobs];
    assert_eq!(meant("4711", Filter::default(), &jobs), [1]);
    assert_eq!(meant("4711_5", Filter::default(), &jobs), [1]);
}

#[test]
fn an_unconfirmed_element_with_a_kill_stops_an_all_clear_until_slurm_settles_it() {
    let claims =
        Unconfirmed { array_job_id: Some(4711), array_task_id: Some(5), restart_count: None };
    let claimant =
        kill(300, &[290]).with(with(|it| (it.job_id, it.unconfirmed) = (Some(4800), Some(claims))));
    let events = [job(0, "batch", 1, element(4711, 6)), vec![claimant]].concat();
    assert_eq!(verdict("4711", &events), Verdict::Open(Doubt::PossibleElement));
    assert_eq!(claims::open(&events, &4711.into()), [4800].into());
    for (known_as, right) in [("4711_5", Verdict::Killed), ("4800", Verdict::Spared)] {
        let record = SlurmRecord {
            job_id: 4800,
            owner: 1000,
            known_as: known_as.parse().unwrap(),
            restarts: Some(0),
        };
        assert_eq!(
            verdict("4711", &events.clone().with(|it| claims::settle(it, &[record]))),
            right
        );
    }
}

#[test]
fn an_all_clear_needs_every_attempt_and_every_file() {
    let attempt = |n: u32| {
        job(i64::from(n) * 200, "batch", 1, with(move |it| it.restart_count = (n > 0).then_some(n)))
    };
    assert_eq!(verdict("4711", &attempt(1)), Verdict::Open(Doubt::MissingAttempt(1)));
    assert_eq!(
        verdict("4711", &[0, 2].map(attempt).concat()),
        Verdict::Open(Doubt::MissingAttempt(2))
    );
    let mut whole = select("4711", &Filter::default(), &[0, 1, 2].map(attempt).concat());
    assert_eq!(Verdict::of(&whole), Verdict::Spared);
    whole.unread.push("node2.log".into());
    assert_eq!(Verdict::of(&whole), Verdict::Open(Doubt::Unread));
}

#[test]
fn there_is_no_all_clear_for_a_time_that_nobody_watched() {
    let doubt = |events: &[Event]| match verdict("4711", events) {
        Verdict::Open(doubt) => Some(doubt),
        verdict => {
            assert_eq!(verdict, Verdict::Spared);
            None
        }
    };
    let (job, again) = (|| job_end(50, 300), |event| later(200, event));
    let loss = |seconds, uid: Option<u32>| Event {
        lost: Some(Lost { records: 0, kills: 1 }),
        slurm: None,
        user: uid.map(Into::into),
        ..event(Action::EventsLost, seconds, None, None)
    };
    let unwatched = Some(Doubt::Unwatched { node: "node1".into() });
    assert_eq!(doubt(&[job(), again(job()), loss(400, None)]), None);
    assert_eq!(doubt(&[job(), again(job()), loss(150, None)]), unwatched);
    assert_eq!(doubt(&[job(), again(job()), loss(150, Some(1000))]), unwatched);
    assert_eq!(doubt(&[job(), again(job()), loss(150, Some(1001))]), None);
    let restarted = again(job()).with(|job| job.agent.ephemeral_id = "another".into());
    assert_eq!(doubt(&[job(), restarted]), unwatched);
    assert_eq!(doubt(&[end(Some("1"), None, 50, 300), job()]), unwatched);
    let no_end = Some(Doubt::NoEnd { node: "node1".into() });
    assert_eq!(doubt(&[job(), again(end(Some("0"), None, 50, 300))]), no_end);
    assert_eq!(doubt(&[job(), on("node2", running(job()))]), Some(Doubt::Running));
    assert_eq!(doubt(&[running(job()), again(job())]), None);
}

#[test]
fn values_of_a_newer_release_are_read_and_written_back() {
    let line = spike()
        .to_line()
        .replace("one_process", "gpu_pinned")
        .replace(r#""job","cause""#, r#""pod","cause""#);
    let lines = [line, job_end(1, 1).to_line().replace("job_end", "job_pause")];
    let events = lines.each_ref().map(|line| serde_json::from_str::<Event>(line).unwrap());
    assert!(lines[0].contains(r#""level":"pod","cause":"gpu_pinned""#));
    assert_eq!(events.each_ref().map(Event::to_line), lines);
    assert_eq!(verdict("4711", &events), Verdict::Killed);
}
