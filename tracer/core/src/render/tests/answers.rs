use insta::assert_snapshot;

use super::{context, plain};
use crate::{
    analysis::{kills::Tally, samples::*, select::Filter},
    event::{Action, Cause, Event, Mention, MentionKind, Unconfirmed},
    render::{self, Leads, answer, logged_kills, phrase, recent_kills},
};

#[track_caller]
fn answered(job: &str, said: &[Mention], events: &[Event]) -> String {
    let ran_on = said.iter().find_map(|mention| mention.node.clone());
    let selection = select(job, &Filter::default(), events);
    format!(
        "$ explain {job}\n{}\n",
        plain(&answer(&selection, &Leads { said, ran_on }, &context()))
    )
}

fn said(kind: MentionKind, node: Option<&str>) -> [Mention; 1] {
    [Mention { kind, job: None, node: node.map(Into::into), count: 1 }]
}

#[test]
fn where_nothing_was_killed_the_answer_says_what_did_happen() {
    let (task, job) = (|| end(Some("batch"), Some(0), 50, 300), || job_end(50, 300));
    let child = event(Action::ProcessExit, 30, Some("batch"), Some(0));
    let over = &said(MentionKind::OverMemoryKill, None);
    let answers = [
        answered(
            "4711",
            &[],
            &[exits(0, task()), job().with(|job| slurm(job).node_count = Some(2))],
        ),
        answered("4711", &[], &[exits(1, task()), job()]),
        answered("4711", &[], &[signalled(9, "kill", child), job()]),
        answered("4711", over, &[signalled(9, "slurmstepd", task()), job()]),
        answered("4711.batch", &[], &[spike(), end(Some("batch"), None, 2, 300), job()]),
    ];
    assert_snapshot!(answers.concat());
}

#[test]
fn where_it_cannot_tell_the_answer_says_why_and_where_to_ask() {
    let job = || job_end(50, 300);
    let answers = [
        answered("4711", &[], &[]),
        answered("4711", &said(MentionKind::OutOfMemory, Some("n[1-2]")), &[]),
        answered("4711", &said(MentionKind::OutOfMemory, Some("$(true)")), &[]),
        answered("4711.7", &[], &[end(Some("0"), None, 50, 300), job()]),
        answered("4711", &[], &[running(job())]),
        answered("4711", &[], &[job().with(|job| job.oomtrace.complete = Some(false))]),
        answered("4711", &[], &[end(Some("0"), None, 50, 300)]),
        answered("4711", &[], &[job().with(|job| job.oom_kills = Some(2))]),
    ];
    assert_snapshot!(answers.concat());
}

#[test]
fn an_answer_names_what_it_leaves_out() {
    let job = || job_end(50, 300);
    let earlier = |event: Event| {
        later(-90_000, event)
            .with(|it| (it.user, slurm(it).cluster) = (Some(1001.into()), Some("big".into())))
    };
    let heir = spike().with(|kill| {
        let claims =
            Unconfirmed { array_job_id: Some(4711), array_task_id: Some(5), restart_count: None };
        (slurm(kill).job_id, slurm(kill).unconfirmed) = (Some(4800), Some(claims));
    });
    let answers = [
        answered("4711", &[], &[earlier(spike()), earlier(job()), job()]),
        answered("4711", &[], &[job().with(|job| slurm(job).restart_count = Some(1))]),
        answered("4711", &[], &[job(), heir]),
    ];
    assert_snapshot!(answers.concat());
}

fn kills_of_three_jobs() -> Vec<Event> {
    let of = |id: u32, uid: u32, kill: Event| {
        kill.with(|kill| {
            (slurm(kill).job_id, kill.user) = (Some(id), Some(uid.into()));
            kill.timestamp = at(i64::from(id - 4711) * 90_000);
        })
    };
    let tmpfs = kill(4096, &[50]).with(|kill| oom(kill).cause = Some(Cause::Tmpfs));
    vec![
        of(4711, 1000, spike()),
        of(4712, 1000, spike()),
        of(4712, 1000, on("node2", spike())),
        of(4713, 1001, tmpfs),
    ]
}

#[test]
fn many_nodes_are_named_as_slurm_lists_them() {
    let names = ["n08", "n09", "n10", "n12", "gpu3", "login"];
    assert_eq!(phrase::nodes(names), "gpu3,login,n[08-10,12]");
}

#[test]
fn recent_kills_are_listed_by_job() {
    assert_snapshot!(plain(&recent_kills(&kills_of_three_jobs(), &context())));
}

#[test]
fn a_kernel_log_of_many_jobs_is_listed_and_only_its_latest_explained() {
    let mut kills = kills_of_three_jobs();
    let explained =
        |kills: &[Event]| logged_kills(kills, &context()).matches("out of memory").count();
    assert_eq!(explained(&kills), 3);
    kills.push(
        spike().with(|kill| (kill.timestamp, slurm(kill).job_id) = (at(900_000), Some(4800))),
    );
    assert_eq!(explained(&kills), 1);
    assert!(plain(&logged_kills(&kills, &context())).contains("Job 4800 step 0"));
}

#[test]
fn a_clusters_kills_are_counted_by_user_command_and_cause() {
    let mut tally = Tally::default();
    kills_of_three_jobs().into_iter().for_each(|kill| tally.add(kill));
    assert_snapshot!(plain(&render::tally(&tally, |uid| format!("u{uid}").into(), &context())));
}
