//! A job's nodes side by side.

use std::cmp::Reverse;

use anstyle::Style;

use super::{
    chart,
    page::{ALARM, Page},
    phrase::{self, count, or_blank},
    rows::{self, Grouped, close, up_to},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
};
use crate::{
    analysis::{self, Attempt, NodeRecord},
    event::Event,
};

const MOST_ROWS: usize = 4;

/// How near the other nodes of the victim's job were.
pub fn beside_a_kill(page: &mut Page, kill: &Event, events: &[Event]) {
    let is_victims = |attempt: &&Attempt| attempt.events().any(|event| std::ptr::eq(event, kill));
    if let Some(attempt) =
        analysis::jobs(events).iter().flat_map(|job| &job.attempts).find(is_victims)
    {
        write(page, attempt);
    }
}

/// Nothing for a job on one node.
pub fn write(page: &mut Page, attempt: &Attempt) {
    if attempt.nodes.len() > 1 {
        table(page, attempt);
    }
    unheard(page, attempt);
}

pub fn names(attempt: &Attempt) -> String {
    phrase::nodes(attempt.nodes.iter().map(|node| node.name))
}

pub fn unheard(page: &mut Page, attempt: &Attempt) {
    let unheard = attempt.unheard_nodes();
    if unheard > 0 {
        let all =
            attempt.detail(|slurm| slurm.node_list.clone()).map(|list| list.cut(60).to_string());
        page.end_block();
        page.say(format!(
            "Heard only from {}. Nothing is known of {} of the job's {}{}.",
            names(attempt),
            unheard,
            count(unheard + attempt.nodes.len(), "node"),
            phrase::aside([all]),
        ));
        page.end_block();
    }
}

fn table(page: &mut Page, attempt: &Attempt) {
    let mut nodes: Vec<_> = attempt.nodes.iter().map(|n| (n, n.kill_count(), n.peak())).collect();
    nodes.sort_by_key(|&(_, kills, peak)| Reverse((kills > 0, peak)));
    type Row<'a> = (&'a NodeRecord<'a>, u64, Option<u64>);
    let alike = |a: &Row, b: &Row| {
        (a.1 > 0, a.0.limit()) == (b.1 > 0, b.0.limit())
            && close(a.2.unwrap_or(0), b.2.unwrap_or(0))
    };
    let Grouped { groups, rest } = rows::group(nodes, MOST_ROWS, alike);
    let mut table = Table::new([
        Name("node"),
        Right("peak"),
        Left("share of the limit"),
        Right("limit"),
        Left(""),
    ]);
    for group in groups {
        let (node, _, peak) = group[0];
        let kills: u64 = group.iter().map(|(_, kills, _)| kills).sum();
        let note = match kills {
            0 if group.iter().all(|(node, ..)| node.is_complete()) => String::new(),
            0 => "seen only in part".into(),
            _ => format!("{kills} killed"),
        };
        table.row(
            if kills > 0 { ALARM } else { Style::new() },
            [
                phrase::nodes(group.iter().map(|(node, ..)| node.name)),
                up_to(group.iter().filter_map(|(.., peak)| *peak)),
                or_blank(peak.map(|peak| chart::share(peak, node.limit()))),
                phrase::size(node.limit()),
                note,
            ],
        );
    }
    table.write(page, phrase::more(rest.len(), "node"));
}
