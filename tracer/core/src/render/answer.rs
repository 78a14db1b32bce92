//! The answer to "why did this job lose a process?", also when it lost none or nobody knows.

use std::collections::BTreeSet;

use super::{
    Context, explanation, message, nodes,
    page::{Page, STRONG, styled},
    phrase::{self, capital, count, join, or_blank},
    report,
    rows::{self, Grouped},
};
use crate::{
    analysis::{self, Attempt, Doubt, Verdict, aftermath::Failures, kills, totals},
    event::{Event, JobRef, Mention, MentionKind, Text},
};

const MOST_ENDINGS: usize = 3;

/// What was asked, and what else is known of it.
pub struct Question<'a> {
    pub job: &'a JobRef,
    /// What Slurm said in the text that named the job.
    pub said: &'a [Mention],
    /// Where Slurm says that the job ran, if that is not here.
    pub ran_on: Option<Text>,
}

pub fn answer(question: &Question, events: &[Event], context: &Context) -> String {
    let job = question.job;
    let attempts = analysis::attempts(events);
    let subject = join(
        [Some(format!("job {}", job.without_step())), job.step().map(|s| format!("step {s}"))],
        " ",
    );
    let in_step = |event: &&Event| job.covers_step(event);
    let asked: Vec<_> = attempts.iter().flat_map(Attempt::events).filter(in_step).collect();
    let on = phrase::nodes(asked.iter().map(|event| event.node_name()));

    let mut page = Page::default();
    let verdict = Verdict::of(events, job.step());
    match &verdict {
        Verdict::Killed => {
            killed(&mut page, &subject, &asked, events, context);
            return page.finish();
        }
        Verdict::Unknown if attempts.is_empty() => {
            unknown(&mut page, "explain", question);
            return page.finish();
        }
        Verdict::Unknown => {
            let steps = attempts.iter().flat_map(Attempt::events).filter_map(Event::step);
            let steps = phrase::list(steps.collect::<BTreeSet<_>>(), 8);
            page.say(format!("Cannot tell: there is no record of {subject}. Steps on record: {steps}."));
        }
        Verdict::Spared => page.say(format!(
            "{} in {subject} on {on}. It was watched throughout.",
            styled(STRONG, "Nothing was killed for memory")
        )),
        Verdict::Open { doubt: Doubt::Running, .. } => page.say(format!(
            "{} is still running, and so far has lost no process for memory on {on}.",
            capital(&subject)
        )),
        Verdict::Open { doubt: Doubt::NoEnd, node } => page.say(format!(
            "Cannot tell: the record of {subject} on {node} has no end. It may still be running, or \
             oomtrace stopped watching."
        )),
        Verdict::Open { doubt: Doubt::Unwatched, node } => {
            page.say(format!("Cannot tell: oomtrace was not watching {node} for all of {subject}."));
            page.say("The kernel's log on that node may know:");
            page.command("dmesg | oomtrace explain --kernel-log -");
        }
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
        nodes::unheard(&mut page, attempt);
    }
    page.end_block();
    what_did_happen(&mut page, &asked);
    slurm_said(&mut page, question.said, verdict == Verdict::Spared);
    page.finish()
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

/// The answer of `command` for a job that is unknown, or another user's.
pub fn no_record(command: &str, question: &Question) -> String {
    let mut page = Page::default();
    unknown(&mut page, command, question);
    page.finish()
}

fn unknown(page: &mut Page, command: &str, question: &Question) {
    let job = question.job;
    page.say(format!(
        "Cannot tell: there is no record here of a job {job} that you may see. Each node keeps the \
         history of the jobs that ran on it while oomtrace was watching."
    ));
    slurm_said(page, question.said, false);
    ask_on(page, question.ran_on.as_ref(), &format!("{command} {job}"));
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
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.,".contains(c);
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

fn what_did_happen(page: &mut Page, asked: &[&Event]) {
    let Failures { events: failures, by_slurm, by_themselves } = Failures::among(asked);
    let alike = |a: &&Event, b: &&Event| phrase::ending(a) == phrase::ending(b);
    let Grouped { groups, rest } = rows::group(failures, MOST_ENDINGS, alike);
    for group in groups {
        let first = group[0];
        let place = join([phrase::step(first), phrase::task(first)], " ");
        let more = (group.len() > 1).then(|| format!(", as did {} more", group.len() - 1));
        let ending = or_blank(phrase::ending(first));
        page.say(format!("In {place}, {} {ending}{}.", phrase::process(first), or_blank(more)));
    }
    if !rest.is_empty() {
        page.say(format!("{} failed in other ways.", count(rest.len(), "more process")));
    }
    if by_slurm {
        page.say(
            "That is Slurm ending a step: for scancel, a time limit, preemption, or its own check \
             of memory (OverMemoryKill). sacct shows which.",
        );
    } else if by_themselves {
        page.say(
            "If a program reported a lack of memory, look for a refused allocation, as under \
             ulimit -v or on a full GPU. That is not a kill.",
        );
    }
    if let Some(slowdown) = asked.iter().filter_map(|event| event.slowdown).next_back() {
        page.say(format!(
            "The job {}. More memory would make it faster.",
            message::slowdown(&slowdown)
        ));
    }
}
