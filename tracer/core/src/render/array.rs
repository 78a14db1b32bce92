//! The spread of an array's peaks, and one request for all its elements.

use anstyle::Style;

use super::{
    Context, chart,
    page::{ALARM, Page, STRONG, styled},
    phrase::{self, count, of_limit, or_blank, ranges},
    request,
    table::{
        Column::{Left, Right},
        Table,
    },
};
use crate::{
    analysis::{
        Attempt, Job,
        advice::{NextRun, Split},
        array::{self, Bin, Element},
    },
    event::Size,
};

const BAR_CELLS: usize = 24;

pub fn write(page: &mut Page, jobs: &[Job], next: Option<NextRun>, context: &Context) {
    let attempts: Vec<_> = jobs.iter().flat_map(|job| &job.attempts).collect();
    let elements = array::elements(jobs);

    let id = attempts.iter().find_map(|attempt| attempt.detail(|slurm| slurm.array_job_id));
    let id = or_blank(id);
    let nodes = attempts.iter().flat_map(|attempt| &attempt.nodes).map(|node| node.name);
    page.say(format!(
        "Array {id}: {} heard from, on {}.",
        count(jobs.len(), "element"),
        phrase::nodes(nodes)
    ));
    if let [least, .., most] = &elements[..] {
        page.say(format!(
            "Peaks run from {} to {}, with a median of {}.",
            Size(least.peak),
            styled(STRONG, of_limit(most.peak, most.limit)),
            Size(elements[elements.len() / 2].peak),
        ));
    }
    histogram(page, &elements);

    page.end_block();
    let indices = |wanted: fn(&Attempt) -> bool| {
        let wanted = attempts.iter().filter(|attempt| wanted(attempt));
        wanted.filter_map(|attempt| attempt.detail(|slurm| slurm.array_task_id)).collect::<Vec<_>>()
    };
    let killed = indices(|attempt| attempt.kill_count() > 0);
    if let Some(first) = killed.first() {
        page.fact("Killed", styled(ALARM, ranges(killed.iter().copied(), "element", 180)));
        page.fact("See", format!("oomtrace explain {id}_{first}"));
    }
    let running = indices(|attempt| attempt.is_running());
    let partial = indices(|attempt| !attempt.is_complete());
    for (label, indices) in [("Running", running), ("Seen in part", partial)] {
        if !indices.is_empty() {
            page.fact(label, ranges(indices, "element", 60));
        }
    }
    next.iter().for_each(|next| request::write(page, next, "the largest element", context));
    Split::of(jobs).iter().for_each(|split| request::split(page, split));
}

fn histogram(page: &mut Page, elements: &[Element]) {
    let bins = array::histogram(elements);
    let tallest = bins.iter().map(|bin| bin.elements.len()).max().unwrap_or(0);
    let mut table = Table::new([
        Right("peak from"),
        Right("to"),
        Left(""),
        Right("count"),
        Left("elements"),
        Left(""),
    ]);
    for Bin { from, to, elements, killed } in bins {
        let count = elements.len();
        let indices = ranges(elements.iter().filter_map(|element| element.index), "element", 14);
        table.row(
            if killed > 0 { ALARM } else { Style::new() },
            [
                Size(from).to_string(),
                Size(to).to_string(),
                chart::bar(count as u64, tallest as u64, BAR_CELLS),
                count.to_string(),
                if indices.ends_with("elements") { String::new() } else { indices },
                or_blank((killed > 0).then(|| format!("{killed} killed"))),
            ],
        );
    }
    table.write(page, None);
}
