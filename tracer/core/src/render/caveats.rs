//! What an answer about one job leaves out: unread files, and other jobs with its id.

use anstyle::Style;

use super::{
    Context,
    page::Page,
    phrase::{self, count, is_plain, join, more, or_blank},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
};
use crate::analysis::select::{Namesake, Selection};

const MOST_NAMESAKES: usize = 3;

/// `command` is the one that is answering.
pub fn write(page: &mut Page, command: &str, selection: &Selection, context: &Context) {
    let Selection { asked, unread, possible_elements, namesakes, .. } = selection;
    if !unread.is_empty() {
        page.end_block();
        page.say(format!("Could not read all of {}.", phrase::list(unread, 3)));
    }
    if let Some((id, _)) = possible_elements.iter().rev().max_by_key(|(_, kills)| kills) {
        let ids = possible_elements.iter().map(|&(id, kills)| match kills {
            0 => format!("job {id}"),
            _ => format!("job {id} ({kills} killed)"),
        });
        page.end_block();
        page.say(format!(
            "Left out: {}. A job inherits the array's variables from an element that submits it, \
             and Slurm no longer says whether that happened here.",
            phrase::list(ids, 4)
        ));
        page.command(&format!("oomtrace {command} {id}"));
    }
    if let Some(latest) = namesakes.first() {
        page.end_block();

        page.say(format!(
            "The id {} has also been used by {}:",
            asked.id,
            count(namesakes.len(), "other job")
        ));
        table(page, namesakes, context);
        page.say("--at, --cluster and --user pick one, as in:");
        page.command(&format!(
            "oomtrace {command} {asked} {}",
            options(latest, selection, context)
        ));
    }
}

fn table(page: &mut Page, namesakes: &[Namesake], context: &Context) {
    let mut table = Table::new([
        Left("began"),
        Name("cluster"),
        Left("uid"),
        Name("name"),
        Name("node"),
        Right("kills"),
    ]);
    for Namesake { identity, start, nodes, kills } in namesakes.iter().take(MOST_NAMESAKES) {
        table.row(
            Style::new(),
            [
                phrase::local_time(*start, "%F %T", context),
                or_blank(identity.cluster()),
                or_blank(identity.owner),
                or_blank(identity.name()),
                phrase::one_or_count(nodes, "node"),
                kills.to_string(),
            ],
        );
    }
    table.write(page, more(namesakes.len().saturating_sub(MOST_NAMESAKES), "job"));
}

/// The time, and what else sets the job apart from the one that was answered for.
fn options(
    Namesake { identity, start, .. }: &Namesake,
    selection: &Selection,
    context: &Context,
) -> String {
    let answered = selection.identity.as_ref();
    let cluster = identity.cluster().filter(|&name| {
        answered.is_some_and(|it| it.cluster() != Some(name)) && name.chars().all(is_plain)
    });
    let owner = identity.owner.filter(|&uid| answered.is_some_and(|it| it.owner != Some(uid)));
    let options = [
        Some(format!("--at {}", phrase::local_time(*start, "%FT%T", context))),
        cluster.map(|name| format!("--cluster {name}")),
        owner.map(|uid| format!("--user {uid}")),
    ];
    join(options, " ")
}
