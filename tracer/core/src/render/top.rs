//! One screen of every job on a node.

use std::ops::Range;

use anstyle::Style;

use super::{
    chart,
    page::{ALARM, Page, STRONG, styled},
    phrase::{count, or_blank, percent, size},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
    usage::{label, used},
};
use crate::{
    analysis::usage::Row,
    event::{Size, Text},
};

/// The headline, an empty line and the titles.
pub const HEADER_LINES: usize = 3;
const NEAR: f64 = 0.9;

/// Figures have a fixed width, so that columns stay put from one refresh to the next.
fn cells(row: &Row, is_selected: bool) -> [String; 5] {
    // With NO_COLOR nothing else shows which row is selected.
    let cursor = if is_selected { '>' } else { ' ' };
    let mark = row.open.map_or(' ', |open| if open { '▾' } else { '▸' });
    let nearer = row.nearer.as_ref().filter(|_| row.open == Some(false));
    let nearer =
        nearer.and_then(|part| Some(format!(", a step {}", percent(used(part), part.limit()?))));
    let name = format!("{cursor}{}{mark} {}", " ".repeat(row.depth), label(&row.snapshot));
    [
        format!("{:28}", name + &or_blank(nearer)),
        or_blank(row.user.clone().map(|user| user.cut(10))),
        format!("{:>8}", Size(row.used())),
        format!("{:>8}", size(row.snapshot.limit())),
        chart::share(row.used(), row.snapshot.limit()),
    ]
}

/// A headline for all the rows, and a table of those that are `shown`.
pub fn screen(host: &Text, rows: &[Row], shown: Range<usize>, selected: Option<usize>) -> String {
    let jobs = || rows.iter().filter(|row| row.depth == 0);
    let mut page = Page::default();
    let host = styled(STRONG, host.clone().cut(40));
    match jobs().count() {
        0 => page.line(&format!("{host}: no job has a memory cgroup here")),
        many => {
            let total = Size(jobs().map(Row::used).sum());
            page.line(&format!("{host}: {}, using {total}", count(many, "job")));
        }
    }
    let mut table = Table::new([
        Name(""),
        Left("user"),
        Right("used"),
        Right("limit"),
        Left("share of the limit"),
    ]);
    for (at, row) in rows.iter().enumerate().filter(|(at, _)| shown.contains(at)) {
        let style = if row.nearness() >= NEAR { ALARM } else { Style::new() };
        let is_selected = selected == Some(at);
        table.row(if is_selected { style.invert() } else { style }, cells(row, is_selected));
    }
    table.write(&mut page, None);
    page.finish()
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;
    use crate::render::usage::tests::snapshot;

    #[test]
    fn a_closed_job_tells_of_a_step_that_is_nearer_to_its_limit() {
        let job = Row {
            open: Some(false),
            nearer: Some(snapshot(Some("0"), None, 99, Some(100)).into()),
            user: Some("alice".into()),
            ..Row::new("job".into(), 0, snapshot(None, None, 120, Some(1000)))
        };
        assert_eq!(job.nearness(), 0.99);
        insta::assert_snapshot!(strip_str(&screen(&"node1".into(), &[job], 0..9, None)), @r"
        node1: 1 job, using 120 MiB

                                        user       used     limit  share of the limit
           ▸ job 4711, a step 99%       alice   120 MiB  1000 MiB  █▌             12%
        ");
    }
}
