//! The kills besides the one that is explained in full.

use anstyle::Style;

use super::{
    Context,
    page::{Page, STRONG, styled},
    phrase::{self, one_or_count, or_blank, ranges},
    rows::{self, Grouped, up_to},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
    victim,
};
use crate::{
    analysis::{
        kills::{same_oom, same_reason},
        scene,
    },
    event::{Event, Text},
};

const MOST_ROWS: usize = 4;
const MOST_NAMED: usize = 12;

pub fn write(page: &mut Page, first: &Event, others: &[&Event], context: &Context) {
    if others.is_empty() {
        return;
    }

    let alike = |a: &&Event, b: &&Event| same_reason(a, b) && a.process_name() == b.process_name();
    let Grouped { groups, rest } = rows::group(others.to_vec(), MOST_ROWS, alike);
    // A column is shown only if it says something that the first kill did not.
    let varying = |group: &[&Event], value: fn(&Event) -> String, noun| {
        let varies = others.iter().any(|kill| value(kill) != value(first));
        or_blank(varies.then(|| one_or_count(group.iter().map(|kill| value(kill)), noun)))
    };

    let mut table = Table::new([
        Left("from"),
        Name("process"),
        Left("pid"),
        Name("job"),
        Left("try"),
        Name("node"),
        Name("step"),
        Left("task"),
        Right("held"),
        Name("cause"),
    ]);
    for group in &groups {
        let pids = group.iter().filter_map(|kill| Some(kill.process.as_ref()?.pid));
        table.row(
            Style::new(),
            [
                or_blank(phrase::time(group[0], "%H:%M:%S", context)),
                group[0].process_name().to_string(),
                one_or_count(pids, "pid"),
                varying(group, |kill| or_blank(phrase::job_id(kill)), "job"),
                varying(group, |kill| (u64::from(kill.restarts()) + 1).to_string(), "attempt"),
                varying(group, |kill| kill.node_name().into(), "node"),
                varying(group, |kill| or_blank(kill.step()), "step"),
                ranges(group.iter().filter_map(|kill| kill.rank()), "task", 9),
                up_to(group.iter().filter_map(|kill| kill.used())),
                varying(group, |kill| or_blank(kill.cause().map(victim::cause_in_brief)), "cause"),
            ],
        );
    }

    let together = others.iter().all(|kill| same_oom(first, kill));
    let total = phrase::were_killed(others.len() as u64 + 1);
    let how = if together { "together" } else { "in all" };
    let is_first = others.iter().all(|kill| kill.timestamp >= first.timestamp);
    let order = if is_first { "That was the first; after it:" } else { "The others:" };
    page.end_block();
    page.say(format!("{} {order}", styled(STRONG, format!("{total} {how}."))));
    table.write(page, phrase::more(rest.len(), "kill"));
    name_victims(page, &[&[first], others].concat());
}

/// Like processes are told apart by their arguments, such as the sample that each worked on.
fn name_victims(page: &mut Page, kills: &[&Event]) {
    let name = kills[0].process_name();
    let like: Vec<_> = kills.iter().copied().filter(|kill| kill.process_name() == name).collect();
    let words = |args: Vec<&Text>| {
        Text::from(args.into_iter().map(victim::quoted).collect::<Vec<_>>().join(" ")).cut(60)
    };
    let names: Vec<_> = scene::differing_args(&like).into_iter().map(words).collect();
    if !names.is_empty() {
        page.fact("Victims", phrase::list(names, MOST_NAMED));
        page.end_block();
    }
}
