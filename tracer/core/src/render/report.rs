//! A job's peaks by step, task and command.

use std::slice;

use anstyle::Style;

use super::{
    Context, array, chart, failures, message, nodes,
    page::{ALARM, Page, STRONG, styled},
    phrase::{self, capital, count, join, more, of_limit, one_or_count, or_blank, ranges},
    request,
    rows::{self, Grouped, close, up_to},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
};
use crate::{
    analysis::{
        self, Attempt, Job, Tier,
        advice::NextRun,
        select::Selection,
        totals::{self, StepTotal},
    },
    event::{Action, Event, Size},
};

const MOST_STEPS: usize = 6;
const MOST_TASKS: usize = 8;
const MOST_COMMANDS: usize = 10;
const MOST_EARLIER_ATTEMPTS: usize = 4;

/// Reports on an `oomtrace run`, or on the jobs that the events tell of, one by one.
pub fn report(events: &[Event], context: &Context) -> String {
    let mut page = Page::default();
    analysis::jobs(events)
        .iter()
        .for_each(|it| job(&mut page, it, NextRun::after(slice::from_ref(it), true), context));
    page.finish()
}

pub fn write(page: &mut Page, selection: &Selection, context: &Context) {
    let jobs = analysis::jobs(&selection.events);
    match &jobs[..] {
        [one] => job(page, one, NextRun::of(selection, &jobs), context),
        _ if selection.is_array() => {
            array::write(page, &jobs, NextRun::of(selection, &jobs), context)
        }
        components => {
            for it in components {
                job(
                    page,
                    it,
                    NextRun::after(slice::from_ref(it), selection.unread.is_empty()),
                    context,
                );
            }
        }
    }
}

fn job(page: &mut Page, job: &Job, next: Option<NextRun>, context: &Context) {
    let Some((last, earlier)) = job.attempts.split_last() else { return };
    page.end_block();
    headline(page, last);
    nodes::write(page, last);
    steps(page, last);
    tasks(page, last);
    commands(page, last);
    page.end_block();
    facts(page, last);
    for attempt in earlier.iter().rev().take(MOST_EARLIER_ATTEMPTS).rev() {
        let kills = Some(attempt.kill_count()).filter(|&kills| kills > 0).map(phrase::were_killed);
        let number = u64::from(attempt.best_named().restarts()) + 1;
        let text =
            join([Some(format!("on {}", nodes::names(attempt))), peaked(attempt), kills], ", ");
        page.fact(&format!("Attempt {number}"), text);
    }
    let who = phrase::the_job(last.best_named());
    next.iter().for_each(|next| request::write(page, next, who, context));
}

/// `peaked at 11 GiB of its 110 GiB (10%)`
pub fn peaked(attempt: &Attempt) -> Option<String> {
    let node = attempt.fullest();
    let on = or_blank((attempt.nodes.len() > 1).then(|| format!(" on {}", node.name)));
    Some(format!("peaked at {}{on}", styled(STRONG, of_limit(node.peak()?, node.limit()))))
}

fn headline(page: &mut Page, attempt: &Attempt) {
    let named = attempt.best_named();
    let who = phrase::job(named).map_or("The command".into(), |job| {
        let name = attempt.detail(|slurm| slurm.job_name.as_ref());
        let name = or_blank(name.map(|name| format!(" \"{}\"", phrase::name(name))));
        format!("{}{name} on {}", capital(&job), nodes::names(attempt))
    });
    let time = attempt.duration().map(phrase::duration);
    let ran = match (attempt.is_running(), time) {
        (true, Some(time)) => Some(format!("is still running after {time},")),
        (true, None) => Some("is still running".into()),
        (false, time) => time.map(|time| format!("ran for {time}")),
    };
    let peaked = peaked(attempt).unwrap_or_else(|| "has no recorded peak".into());
    let and = if attempt.is_running() { " and so far " } else { " and " };
    page.say(format!("{who} {}.", join([ran, Some(peaked)], and)));

    let kills = attempt.kill_count();
    if kills > 0 {
        let hint = named.job_id().map(|id| format!(" See: oomtrace explain {id}"));
        let killed = styled(ALARM, format!("{} for memory.", phrase::were_killed(kills)));
        page.say(killed + &or_blank(hint));
    }
    if kills == 0 {
        failures::write(page, &attempt.events().collect::<Vec<_>>());
    }
    if !attempt.is_complete() {
        page.say("It was watched for only part of its life, so the figures may be too low.");
    }
}

/// The style and the last cell of a row that sums up these events.
fn outcome(events: &[&Event]) -> (Style, String) {
    match totals::kills(events) {
        0 if events.iter().any(|e| e.action() == Action::Snapshot) => {
            (Style::new(), "running".into())
        }
        0 => Default::default(),
        kills => (ALARM, format!("{kills} killed")),
    }
}

/// A row for each step, with the figures of its fullest node.
fn steps(page: &mut Page, attempt: &Attempt) {
    let mut steps = totals::steps(attempt);
    let rest = steps.drain(MOST_STEPS.min(steps.len())..).count();
    steps.sort_by_key(|step| step.nodes[0].start());
    let mut table = Table::new([
        Name("step"),
        Right("peak"),
        Left("share of its limit"),
        Right("limit"),
        Right("time"),
        Left(""),
    ]);
    for StepTotal { nodes, peak, limit, time } in steps {
        let (style, outcome) = outcome(&nodes);

        table.row(
            style,
            [
                or_blank(nodes[0].step()),
                phrase::size(peak),
                or_blank(peak.map(|peak| chart::share(peak, limit))),
                phrase::size(limit),
                or_blank(time.map(phrase::duration)),
                outcome,
            ],
        );
    }
    // The one step of a job would repeat the headline.
    if rest > 0 || table.len() > 1 {
        table.write(page, more(rest, "step"));
    }
}

fn tasks(page: &mut Page, attempt: &Attempt) {
    let largest = |task: &Event| or_blank(task.commands.first().map(|command| &command.name));
    let alike = |a: &&Event, b: &&Event| {
        (a.step(), a.oom_kills > Some(0)) == (b.step(), b.oom_kills > Some(0))
            && close(a.peak().unwrap_or(0), b.peak().unwrap_or(0))
    };
    let Grouped { groups, rest } = rows::group(totals::tasks(attempt), MOST_TASKS, alike);
    let mut table = Table::new([
        Name("step"),
        Left("task"),
        Right("peak"),
        Left("share of the limit"),
        Name("largest"),
        Left(""),
    ]);
    for group in groups {
        let (style, outcome) = outcome(&group);
        table.row(
            style,
            [
                or_blank(group[0].step()),
                ranges(group.iter().filter_map(|task| task.rank()), "task", 12),
                up_to(group.iter().filter_map(|task| task.peak())),
                or_blank(group[0].peak().map(|peak| chart::share(peak, group[0].limit()))),
                largest(group[0]),
                outcome,
            ],
        );
    }
    table.write(page, more(rest.len(), "task"));
}

fn commands(page: &mut Page, attempt: &Attempt) {
    let (commands, unlisted) = totals::commands(attempt);
    if let ([(command, _)], 0) = (&commands[..], unlisted) {
        let (name, cpu) = (phrase::name(&command.name), phrase::seconds(command.cpu_seconds));
        page.end_block();
        return page.fact(
            "Command",
            format!("{name}, {}, with {cpu} of CPU time", count(command.count, "run")),
        );
    }
    let mut table = Table::new([
        Name("command"),
        Name("step"),
        Right("runs"),
        Right("peak"),
        Right("CPU time"),
        Right("wall time"),
    ]);
    for (command, steps) in commands.iter().take(MOST_COMMANDS) {
        table.row(
            Style::new(),
            [
                command.name.to_string(),
                one_or_count(steps, "step"),
                command.count.to_string(),
                phrase::size(Some(command.peak_bytes).filter(|&peak| peak > 0)),
                phrase::seconds(command.cpu_seconds),
                phrase::seconds(command.wall_seconds),
            ],
        );
    }
    let rest = commands.len().saturating_sub(MOST_COMMANDS).saturating_add(unlisted);
    table.write(page, more(rest, "command"));
}

fn facts(page: &mut Page, attempt: &Attempt) {
    let node = attempt.fullest();
    let history = node.history();
    if let (Some(peak), [first, _, ..]) = (node.peak(), &history[..]) {
        let (chart, span) = (chart::course(&history, peak), phrase::millis(first.ago_ms));
        page.fact("Over time", format!("{chart}  {span}, up to {}", Size(peak)));
    }
    if let Some((largest, median, task)) = totals::most_uneven_step(attempt) {
        let task = join([phrase::step(task), phrase::task(task)], " ");
        let (largest, median) = (Size(largest), Size(median));
        page.fact("Imbalance", format!("{task} peaked at {largest}, a typical other at {median}"));
    }
    if let Some(swap) = node.highest(|memory| memory.peak_swap_bytes) {
        page.fact("In swap", format!("up to {} more, which the request must cover", Size(swap)));
    }
    if let Some(growth) = node.summaries(Tier::Job).last().and_then(|it| it.growth) {
        page.fact("Growth", message::growth(&growth));
    }
    let kernel = node.highest(|memory| memory.peak_kernel_bytes).unwrap_or(0);
    let with_cache = node.highest(|memory| memory.peak_with_cache_bytes);
    if let Some(bytes) = with_cache.filter(|&bytes| {
        !node.peak().is_some_and(|peak| {
            bytes < peak.saturating_add(kernel) || close(peak.saturating_add(kernel), bytes)
        })
    }) {
        let seff = or_blank(attempt.detail(|_| Some("; newer Slurm counts cache in MaxRSS")));
        page.fact("With cache", format!("{}{seff}", Size(bytes)));
    }
    if let Some(slowdown) = attempt.events().filter_map(|event| event.slowdown).last() {
        page.fact("Slowed", message::slowdown(&slowdown));
    }
}
