//! The spread of an array's peaks, and one request for all its elements.

use anstyle::Style;

use super::{
    Context, advice, chart,
    page::{ALARM, Page, STRONG, styled},
    phrase::{self, count, of_limit, or_blank, ranges},
    table::{
        Column::{Left, Right},
        Table,
    },
};
use crate::{
    analysis::Attempt,
    event::{MIB, Size},
};

const MOST_BINS: u64 = 8;
const BAR_CELLS: usize = 24;

struct Element {
    index: Option<u32>,
    peak: u64,
    limit: Option<u64>,
    killed: bool,
}

/// Each of `jobs` is the attempts of one element.
pub fn write(page: &mut Page, jobs: &[&[Attempt]], context: &Context) {
    let attempts: Vec<_> = jobs.iter().copied().flatten().collect();
    let mut elements: Vec<_> = jobs.iter().filter_map(|attempts| element(attempts)).collect();
    elements.sort_by_key(|element| element.peak);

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
    let partial = indices(|attempt| !attempt.nodes.iter().all(|node| node.is_complete()));
    for (label, indices) in [("Running", running), ("Seen in part", partial)] {
        if !indices.is_empty() {
            page.fact(label, ranges(indices, "element", 60));
        }
    }
    advice::after_a_run(page, jobs, "the largest element", context);
}

fn element(attempts: &[Attempt]) -> Option<Element> {
    let node = attempts.iter().map(Attempt::fullest).max_by_key(|node| node.peak())?;
    Some(Element {
        index: attempts.iter().find_map(|attempt| attempt.detail(|slurm| slurm.array_task_id)),
        peak: node.peak()?,
        limit: node.limit(),
        killed: attempts.iter().any(|attempt| attempt.kill_count() > 0),
    })
}

/// `elements` are in order of peak.
fn histogram(page: &mut Page, elements: &[Element]) {
    let [least, .., most] = elements else { return };
    // Narrower bins than this would print with the same bounds.
    let width =
        ((most.peak - least.peak) / MOST_BINS).max(most.peak / 16).max(MIB).next_power_of_two();
    let bin = |at| elements.iter().filter(move |element| element.peak / width == at);
    let bins = least.peak / width..=most.peak / width;
    let tallest = bins.clone().map(|at| bin(at).count()).max().unwrap_or(0);
    let mut table = Table::new([
        Right("peak from"),
        Right("to"),
        Left(""),
        Right("count"),
        Left("elements"),
        Left(""),
    ]);
    for at in bins {
        let (count, killed) = (bin(at).count(), bin(at).filter(|element| element.killed).count());
        let indices = ranges(bin(at).filter_map(|element| element.index), "element", 14);
        table.row(
            if killed > 0 { ALARM } else { Style::new() },
            [
                Size(at * width).to_string(),
                Size((at * width).saturating_add(width)).to_string(),
                chart::bar(count as u64, tallest as u64, BAR_CELLS),
                count.to_string(),
                if indices.ends_with("elements") { String::new() } else { indices },
                or_blank((killed > 0).then(|| format!("{killed} killed"))),
            ],
        );
    }
    table.write(page, None);
}
