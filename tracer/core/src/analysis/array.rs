//! The spread of an array's peaks.

use super::{attempt::Attempt, job::Job};
use crate::event::MIB;

const MOST_BINS: u64 = 8;

pub struct Element {
    pub index: Option<u32>,
    pub peak: u64,
    pub limit: Option<u64>,
    killed: bool,
}

pub struct Bin<'a> {
    pub from: u64,
    pub to: u64,
    pub elements: &'a [Element],
    pub killed: usize,
}

/// In order of peak.
pub fn elements(jobs: &[Job]) -> Vec<Element> {
    let element = |Job { attempts }: &Job| {
        let node = attempts.iter().map(Attempt::fullest).max_by_key(|node| node.peak())?;
        Some(Element {
            index: attempts.iter().find_map(|attempt| attempt.detail(|slurm| slurm.array_task_id)),
            peak: node.peak()?,
            limit: node.limit(),
            killed: attempts.iter().any(|attempt| attempt.kill_count() > 0),
        })
    };
    let mut elements: Vec<_> = jobs.iter().filter_map(element).collect();
    elements.sort_by_key(|element| element.peak);
    elements
}

/// `elements` are in order of peak. One element makes no histogram.
pub fn histogram(elements: &[Element]) -> Vec<Bin<'_>> {
    let [least, .., most] = elements else { return Vec::new() };
    // Narrower bins than this would print with the same bounds.
    let width =
        ((most.peak - least.peak) / MOST_BINS).max(most.peak / 16).max(MIB).next_power_of_two();
    let start = |at| elements.partition_point(|element| element.peak / width < at);
    let bin = |at: u64| {
        let (from, elements) = (at * width, &elements[start(at)..start(at + 1)]);
        let killed = elements.iter().filter(|element| element.killed).count();
        Bin { from, to: from.saturating_add(width), elements, killed }
    };
    (least.peak / width..=most.peak / width).map(bin).collect()
}
