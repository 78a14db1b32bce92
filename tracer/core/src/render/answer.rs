//! The answer to "why did this job lose a process?", also when it lost none or nobody knows.

use std::collections::BTreeSet;

use super::{
    Context, caveats, explanation, failures, message, nodes,
    page::{Page, STRONG, styled},
    phrase::{self, capital, count, is_plain, join},
    report,
};
use crate::{
    analysis::{self, Attempt, Doubt, Verdict, kills, select::Selection, totals},
    event::{Event, JobRef, Mention, MentionKind, Text},
};

/// What is known of a job besides its events.
#[derive(Default)]
pub struct Leads<'a> {
    /// What Slurm said in the text that named the job.
    pub said: &'a [Mention],
    /// Where Slurm says that the job ran, if that is not here.
    pub ran_on: Option<Text>,
}

pub fn answer(selection: &Selection, leads: &Leads, context: &Context) -> String {
    let mut page = Page::default();
    write(&mut page, selection, leads, context);
    caveats::write(&mut page, "explain", selection, context);
    page.finish()
}

/// The report on the job, or where to ask if it is unknown.
pub fn report_on(selection: &Selection, leads: &Leads, context: &Context) -> String {
    let mut page = Page::default();
    match selection.is_known() {
        true => report::write(&mut page, selection, context),
        false => unknown(&mut page, "report", &selection.asked, leads),
    }
    caveats::write(&mut page, "report", selection, context);
    page.finish()
}

fn write(page: &mut Page, selection: &Selection, leads: &Leads, context: &Context) {
    let Selection { asked: job, events, .. } = selection;
    let attempts: Vec<_> =
        analysis::jobs(events).into_iter().flat_map(|job| job.attempts).collect();
    let subject = join(
        [Some(format!("job {}", job.without_step())), job.step().map(|s| format!("step {s}"))],
        " ",
    );
    let in_step = |event: &&Event| job.covers_step(event);
    let asked: Vec<_> = attempts.iter().flat_map(Attempt::events).filter(in_step).collect();
    let on = phrase::nodes(asked.iter().map(|event| event.node_name()));

    let verdict = Verdict::of(selection);
    match &verdict {
        Verdict::Killed => return killed(page, &subject, &asked, events, context),
        Verdict::Unknown if attempts.is_empty() => return unknown(page, "explain", job, leads),
        Verdict::Unknown => {
            let steps = attempts.iter().flat_map(Attempt::events).filter_map(Event::step);
            let steps = phrase::list(steps.collect::<BTreeSet<_>>(), 8);
            page.say(format!(
                "Cannot tell: there is no record of {subject}. Steps on record: {steps}."
            ));
        }
        Verdict::Spared => page.say(format!(
            "{} in {subject} on {on}. It was watched throughout.",
            styled(STRONG, "Nothing was killed for memory")
        )),
        Verdict::Open(doubt) => open(page, doubt, &subject, &on),
    }

    let elsewhere: u64 = attempts.iter().map(Attempt::kill_count).sum();
    if elsewhere > 0 {
        page.say(format!("In its other steps {}:", phrase::were_killed(elsewhere)));
        page.command(&format!("oomtrace explain {}", job.without_step()));
    }
    if let Some(attempt) = attempts.iter().max_by_key(|attempt| attempt.fullest().peak()) {
        let is_whole = job.step().is_none() && attempt.is_complete();
        if let Some(peaked) = report::peaked(attempt).filter(|_| is_whole) {
            let who = if attempts.len() > 1 { phrase::job(attempt.best_named()) } else { None };
            page.say(format!("{} {peaked}.", capital(who.as_deref().unwrap_or("it"))));
        }
        nodes::unheard(page, attempt);
    }
    page.end_block();
    failures::write(page, &asked);
    if let Some(slowdown) = asked.iter().filter_map(|event| event.slowdown).next_back() {
        page.say(format!(
            "The job {}. More memory would make it faster.",
            message::slowdown(&slowdown)
        ));
    }
    slurm_said(page, leads.said, verdict == Verdict::Spared);
}

fn killed(page: &mut Page, subject: &str, asked: &[&Event], events: &[Event], context: &Context) {
    let kills = kills::among(asked.iter().copied());
    explanation::write(page, &kills, events, context);
    let lost = totals::unrecorded_kills(asked);
    if lost > 0 {
        page.end_block();
        page.say(format!(
            "In {subject}, {} for memory, and the details of {} are not on record.",
            phrase::were_killed(lost + kills.len() as u64),
            count(lost, "kill")
        ));
    }
}

fn open(page: &mut Page, doubt: &Doubt, subject: &str, on: &str) {
    let reason = match doubt {
        Doubt::Running => {
            let subject = capital(subject);
            return page.say(format!(
                "{subject} is still running, and so far has lost no process for memory on {on}."
            ));
        }
        Doubt::Unwatched { node } => {
            page.say(format!(
                "Cannot tell: oomtrace was not watching {node} for all of {subject}."
            ));
            page.say("The kernel's log on that node may know:");
            return page.command("dmesg | oomtrace explain --kernel-log -");
        }
        Doubt::NoEnd { node } => format!(
            "the record of {subject} on {node} has no end. It may still be running, or oomtrace \
             stopped watching"
        ),
        Doubt::Unread => format!("no kill is on record for {subject}, but not all could be read"),
        Doubt::MissingAttempt(number) => format!(
            "{subject} was requeued, and its attempt {number} is not on record. That may have run \
             on another node, or before oomtrace started. The rest lost no process on {on}"
        ),
        Doubt::MaybeRequeued => format!(
            "{subject} lost no process on {on}, but its environment counts an earlier attempt, \
             which is not on record. It may have inherited that count from a job that submitted it"
        ),
        Doubt::PossibleElement => {
            format!("the known elements of {subject} lost no process on {on}, but it may have more")
        }
    };
    page.say(format!("Cannot tell: {reason}."));
}

/// For a job that is unknown, or another user's.
fn unknown(page: &mut Page, command: &str, job: &JobRef, leads: &Leads) {
    page.say(format!(
        "Cannot tell: there is no record here of a job {job} that you may see. Each node keeps the \
         history of the jobs that ran on it while oomtrace was watching."
    ));
    slurm_said(page, leads.said, false);
    ask_on(page, leads.ran_on.as_ref(), &format!("{command} {job}"));
}

/// The answer for a text in which Slurm names no job.
pub fn no_job_named(said: &[Mention]) -> String {
    let mut page = Page::default();
    page.say("Cannot tell: the text names no job. Give the job's id, or list your recent kills.");
    slurm_said(&mut page, said, false);
    ask_on(&mut page, said.iter().find_map(|mention| mention.node.as_ref()), "explain");
    page.finish()
}

fn ask_on(page: &mut Page, nodes: Option<&Text>, arguments: &str) {
    // The name may come from a job's output, and the line is meant to be pasted into a shell.

    let nodes = nodes.filter(|nodes| nodes.chars().all(|c| is_plain(c) || "[]".contains(c)));
    page.end_block();
    page.say(if nodes.is_some() {
        "Ask where it ran:"
    } else {
        "Ask on the NODE where it ran, which sacct shows:"
    });
    let nodes = match nodes {
        Some(nodes) if nodes.chars().all(is_plain) => nodes.to_string(),
        Some(nodes) => format!("'{nodes}'"),
        None => "NODE".into(),
    };
    page.command(&format!("srun -w {nodes} oomtrace {arguments}"));
}

fn slurm_said(page: &mut Page, said: &[Mention], spared: bool) {
    let Some((kind, counted)) = totals::most_telling(said) else { return };

    let counted = count(counted, "OOM kill");
    let text = match kind {
        MentionKind::OomKill | MentionKind::OutOfMemory if spared => {
            "Slurm's message is then about another node or an earlier job with this id, or it \
             counted a full limit that killed nothing."
                .into()
        }
        MentionKind::OomKill => {
            format!("Slurm's message counts {counted}, and does not say what died.")
        }
        MentionKind::OutOfMemory => {
            "Slurm's message says that memory ran out. A task that it names need not be the victim."
                .into()
        }
        MentionKind::OverMemoryKill => {
            "Slurm's message says that Slurm itself ended the job for passing its \
             memory limit (OverMemoryKill). That is not the kernel's OOM killer, but the remedy is \
             the same: ask for more memory."
                .into()
        }
        MentionKind::ExceededAtSomePoint => {
            "Slurm's message says only that the limit was reached, which file cache alone can do."
                .into()
        }
        MentionKind::TimeLimit => {
            "Slurm's message says that the job ran out of time, not memory.".into()
        }
        MentionKind::Cancelled => "Slurm's message says that the job was cancelled.".into(),
        MentionKind::Killed if !spared => {
            "The message tells of a SIGKILL, which need not be for memory.".into()
        }
        MentionKind::Killed | MentionKind::Named => return,
    };
    page.end_block();
    page.say(text);
}
