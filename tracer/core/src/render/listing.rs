//! The kills of many jobs: a user's latest, a kernel log's, and a whole cluster's.

use anstyle::Style;

use super::{
    Context, explanation,
    page::{Page, STRONG, styled},
    phrase::{self, count, more, one_or_count, or_blank},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
    victim,
};
use crate::{
    analysis::kills::{Tally, by_job},
    event::{Event, Text},
};

const MOST_ROWS: usize = 20;
/// A kernel log with more jobs than this gets a list, and only its last job in full.
const MOST_EXPLAINED: usize = 3;
const DATE: &str = "%F %H:%M";

/// A row for each job, with its first kill.
fn list(page: &mut Page, jobs: &[Vec<&Event>], context: &Context) {
    let kills: usize = jobs.iter().map(Vec::len).sum();
    page.say(format!("{} for memory. The latest come first.", phrase::were_killed(kills as u64)));
    let mut table = Table::new([
        Left("when"),
        Left("job"),
        Name("node"),
        Name("process"),
        Right("kills"),
        Right("limit"),
        Name("cause"),
    ]);
    for kills in jobs.iter().rev().take(MOST_ROWS) {
        let first = kills[0];
        table.row(
            Style::new(),
            [
                or_blank(phrase::time(first, DATE, context)),
                or_blank(phrase::job_id(first)),
                one_or_count(kills.iter().map(|kill| kill.node_name()), "node"),
                first.process_name().to_string(),
                kills.len().to_string(),
                phrase::size(first.oom.as_ref().and_then(|oom| oom.limit_bytes)),
                or_blank(first.cause().map(victim::cause_in_brief)),
            ],
        );
    }
    table.write(page, more(jobs.len().saturating_sub(MOST_ROWS), "job"));
}

pub fn recent_kills(events: &[Event], context: &Context) -> String {
    let mut page = Page::default();
    let jobs = by_job(events);
    if jobs.is_empty() {
        page.say("No recent kill that you may see is on record here. To ask about one job:");
    } else {
        list(&mut page, &jobs, context);
        page.say("For the whole story:");
    }
    let latest = jobs.iter().rev().find_map(|kills| kills[0].job_id());
    page.command(&format!("oomtrace explain {}", latest.map_or("JOB".into(), |id| id.to_string())));
    page.finish()
}

/// Explains the kills of a kernel log.
pub fn logged_kills(events: &[Event], context: &Context) -> String {
    let mut page = Page::default();
    let jobs = by_job(events);
    let mut explained = &jobs[..];
    if jobs.is_empty() {
        page.say(
            "Cannot tell: the text has no report of a killed process. It may be of another \
             node or time, or cut short. Look for \"Killed process\" in dmesg or journalctl -k.",
        );
    } else if jobs.len() > MOST_EXPLAINED {
        list(&mut page, &jobs, context);
        page.say("Add a job's id to the command for its story. This is the latest:");
        explained = &jobs[jobs.len() - 1..];
    }
    for kills in explained {
        page.end_block();
        explanation::write(&mut page, kills, &[], context);
    }
    page.finish()
}

/// A cluster's kills by user, command and cause.
pub fn tally(tally: &Tally, user_name: impl Fn(u32) -> Text, context: &Context) -> String {
    let mut page = Page::default();
    if tally.total() == 0 {
        page.say(
            "Cannot tell: these logs hold no oom_kill event. To ask about one job, add its id.",
        );
        return page.finish();
    }
    let kills = phrase::were_killed(tally.total());
    let nodes = format!(
        "{}: {}",
        count(tally.nodes.len(), "node"),
        phrase::nodes(tally.nodes.iter().map(String::as_str))
    );
    page.say(format!("{} for memory on {nodes}.", styled(STRONG, kills)));

    let rows = tally.rows();
    let mut table = Table::new([
        Name("user"),
        Name("command"),
        Name("cause"),
        Right("jobs"),
        Right("kills"),
        Left("latest"),
        Left("in job"),
    ]);
    for ((uid, name, cause), row) in rows.iter().take(MOST_ROWS) {
        table.row(
            Style::new(),
            [
                or_blank(uid.map(&user_name)),
                name.to_string(),
                or_blank(cause.map(victim::cause_in_brief)),
                row.jobs.len().to_string(),
                row.kills.to_string(),
                or_blank(phrase::time(&row.latest, "%F", context)),
                or_blank(row.latest.job_id()),
            ],
        );
    }
    table.write(&mut page, more(rows.len().saturating_sub(MOST_ROWS), "row"));
    page.say("Add a job's id to the command for its story, or --json for every kill.");
    page.finish()
}
