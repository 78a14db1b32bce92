//! A job's peaks by step, task and command.

use std::{cmp::Reverse, collections::BTreeMap};

use anstyle::Style;

use super::{
    Context, advice, array, chart, message, nodes,
    page::{ALARM, Page, STRONG, styled},
    phrase::{self, capital, join, more, of_limit, one_or_count, or_blank, ranges},
    rows::{self, Grouped, close, up_to},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
};
use crate::{
    analysis::{self, Attempt, Tier, advice::imbalance},
    event::{Action, Command, Event, MIB, Size, Text},
};

const MOST_STEPS: usize = 6;
const MOST_TASKS: usize = 8;
const MOST_COMMANDS: usize = 10;
const MOST_EARLIER_ATTEMPTS: usize = 4;
const IDLE_BYTES: u64 = 4 * MIB;

/// Reports on the job, array or `oomtrace run` that the events tell of.
pub fn report(events: &[Event], context: &Context) -> String {
    let mut page = Page::default();
    let attempts = analysis::attempts(events);
    let jobs: Vec<_> =
        attempts.chunk_by(|a, b| a.best_named().job_id() == b.best_named().job_id()).collect();
    if jobs.len() > 1 && attempts.iter().any(|job| job.detail(|s| s.array_job_id).is_some()) {
        array::write(&mut page, &jobs, context);
    } else {
        jobs.iter().for_each(|attempts| job(&mut page, attempts, context));
    }
    page.finish()
}

fn job(page: &mut Page, attempts: &[Attempt], context: &Context) {
    let Some((last, earlier)) = attempts.split_last() else { return };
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
    advice::after_a_run(page, &[attempts], who, context);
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
    let time = analysis::duration(attempt.summaries(Tier::Job)).map(phrase::duration);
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
    if !attempt.nodes.iter().all(|node| node.is_complete()) {
        page.say("It was watched for only part of its life, so the figures may be too low.");
    }
}

/// The style and the last cell of a row that sums up these events.
fn outcome(events: &[&Event]) -> (Style, String) {
    match events.iter().filter_map(|event| event.oom_kills).fold(0, u64::saturating_add) {
        0 if events.iter().any(|e| e.action() == Action::Snapshot) => {
            (Style::new(), "running".into())
        }
        0 => Default::default(),
        kills => (ALARM, format!("{kills} killed")),
    }
}

fn largest_first(event: &Event) -> impl Ord + use<> {
    Reverse((event.oom_kills > Some(0), event.peak()))
}

fn by_step<'a>(
    events: impl Iterator<Item = &'a Event>,
) -> BTreeMap<Option<&'a Text>, Vec<&'a Event>> {
    let mut steps: BTreeMap<_, Vec<_>> = BTreeMap::new();
    events.for_each(|event| steps.entry(event.step()).or_default().push(event));
    steps.values_mut().for_each(|events| events.sort_by_key(|event| largest_first(event)));
    steps
}

/// Slurm's placeholder for logins is worth no row unless somebody used it.
fn is_idle_extern(event: &Event) -> bool {
    let is_idle = event.peak() < Some(IDLE_BYTES) && event.oom_kills <= Some(0);
    is_idle && event.step().is_some_and(|step| &**step == "extern")
}

/// A row for each step, with the figures of its fullest node.
fn steps(page: &mut Page, attempt: &Attempt) {
    let steps = attempt.summaries(Tier::Step).filter(|step| !is_idle_extern(step));
    let mut steps: Vec<_> = by_step(steps).into_values().collect();
    steps.sort_by_key(|nodes| largest_first(nodes[0]));
    let rest = steps.drain(MOST_STEPS.min(steps.len())..).count();
    steps.sort_by_key(|nodes| nodes[0].start());
    let mut table = Table::new([
        Name("step"),
        Right("peak"),
        Left("share of its limit"),
        Right("limit"),
        Right("time"),
        Left(""),
    ]);
    for nodes in steps {
        let (style, outcome) = outcome(&nodes);
        let (peak, limit) = nodes.iter().map(|e| (e.peak(), e.limit())).max().unwrap_or_default();
        table.row(
            style,
            [
                or_blank(nodes[0].step()),
                phrase::size(peak),
                or_blank(peak.map(|peak| chart::share(peak, limit))),
                phrase::size(limit),
                or_blank(analysis::duration(nodes.iter().copied()).map(phrase::duration)),
                outcome,
            ],
        );
    }
    table.write(page, more(rest, "step"));
}

/// The tasks of the steps that have several. The one task of a step would repeat the step's row.
fn tasks(page: &mut Page, attempt: &Attempt) {
    let steps = by_step(attempt.summaries(Tier::Task)).into_values();
    let mut tasks: Vec<_> = steps.filter(|tasks| tasks.len() > 1).flatten().collect();
    tasks.sort_by_key(|task| largest_first(task));
    let largest = |task: &Event| or_blank(task.commands.first().map(|command| &command.name));
    let alike = |a: &&Event, b: &&Event| {
        (a.step(), a.oom_kills > Some(0)) == (b.step(), b.oom_kills > Some(0))
            && close(a.peak().unwrap_or(0), b.peak().unwrap_or(0))
    };
    let Grouped { groups, rest } = rows::group(tasks, MOST_TASKS, alike);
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
    let mut by_name: BTreeMap<_, Vec<(&Event, &Command)>> = BTreeMap::new();
    for event in attempt.events().filter(|event| !is_idle_extern(event)) {
        for command in &event.commands {
            by_name.entry(&command.name).or_default().push((event, command));
        }
    }
    let peak = |runs: &[(&Event, &Command)]| runs.iter().map(|(_, run)| run.peak_bytes).max();
    let mut commands: Vec<_> = by_name.into_iter().collect();
    commands.sort_by_key(|(_, runs)| Reverse(peak(runs)));
    let mut table = Table::new([
        Name("command"),
        Name("step"),
        Right("runs"),
        Right("peak"),
        Right("CPU time"),
        Right("wall time"),
    ]);
    for (name, runs) in commands.iter().take(MOST_COMMANDS) {
        let time =
            |of: fn(&Command) -> f64| phrase::seconds(runs.iter().map(|(_, run)| of(run)).sum());
        table.row(
            Style::new(),
            [
                name.to_string(),
                one_or_count(runs.iter().filter_map(|(event, _)| event.step()), "step"),
                runs.iter().map(|(_, run)| run.count).fold(0, u64::saturating_add).to_string(),
                phrase::size(peak(runs).filter(|&peak| peak > 0)),
                time(|run| run.cpu_seconds),
                time(|run| run.wall_seconds),
            ],
        );
    }
    // Tasks may have left out the same commands, so only the longest such list is certain.
    let omitted =
        attempt.events().filter_map(|event| event.commands_omitted).map(|o| o.count).max();
    let rest =
        commands.len().saturating_sub(MOST_COMMANDS).saturating_add(omitted.unwrap_or(0) as usize);
    table.write(page, more(rest, "command"));
}

fn facts(page: &mut Page, attempt: &Attempt) {
    let node = attempt.fullest();
    let history = node.history();
    if let (Some(peak), [first, _, ..]) = (node.peak(), &history[..]) {
        let (chart, span) = (chart::course(&history, peak), phrase::millis(first.ago_ms));
        page.fact("Over time", format!("{chart}  {span}, up to {}", Size(peak)));
    }
    let steps = by_step(attempt.summaries(Tier::Task));
    let uneven = steps.values().filter_map(|tasks| {
        let (largest, median) = imbalance(tasks.iter().filter_map(|task| task.peak()))?;
        Some((largest, median, *tasks.iter().find(|task| task.peak() == Some(largest))?))
    });
    if let Some((largest, median, task)) = uneven.max_by_key(|&(largest, ..)| largest) {
        let task = join([phrase::step(task), phrase::task(task)], " ");
        let (largest, median) = (Size(largest), Size(median));
        page.fact("Imbalance", format!("{task} peaked at {largest}, a typical other at {median}"));
    }
    if let Some(swap) = node.highest(|memory| memory.peak_swap_bytes) {
        page.fact("In swap", format!("up to {} more, which the request must cover", Size(swap)));
    }
    let with_cache = node.highest(|memory| memory.peak_with_cache_bytes);
    if let Some(bytes) =
        with_cache.filter(|&bytes| !node.peak().is_some_and(|peak| close(peak, bytes)))
    {
        let seff = or_blank(attempt.detail(|_| Some("; newer Slurm counts cache in MaxRSS")));
        page.fact("With cache", format!("{}{seff}", Size(bytes)));
    }
    if let Some(slowdown) = attempt.events().filter_map(|event| event.slowdown).last() {
        page.fact("Slowed", message::slowdown(&slowdown));
    }
}
