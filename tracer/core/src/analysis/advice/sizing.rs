//! The request that fits a job, or every element of an array, judged by its peaks.

use super::{ask::Room, remedy::half_again};
use crate::{
    analysis::{Attempt, NodeRecord},
    event::{Action, Event, MIB},
};

pub const MARGIN_PERCENT: u64 = 20;
/// The limit also counts `slurmstepd` and kernel memory, which a small job's peak does not cover.
const LEAST_MARGIN: u64 = 32 * MIB;

/// The judgement on the node that needs the largest request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizing {
    /// With what was in swap.
    pub peak: u64,
    pub limit: Option<u64>,
    /// Set where a fixed margin stands in for [`MARGIN_PERCENT`].
    pub fixed_margin: Option<u64>,
    pub fit: Fit,
    pub room: Room,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The job lost time to its limit, so its peak understates its need.
    Slowed,
    /// The limit left less than the margin.
    Tight,
    Good,
    /// A quarter of the limit or more would go unused even with the margin.
    Loose,
}

impl Sizing {
    pub fn of(attempts: &[&Attempt]) -> Option<Self> {
        let sizings = attempts.iter().flat_map(|attempt| {
            let named = attempt.best_named();
            attempt.nodes.iter().filter_map(move |node| Self::on(node, named))
        });
        sizings.max_by_key(|sizing| (sizing.room, sizing.peak))
    }

    fn on(node: &NodeRecord, named: &Event) -> Option<Self> {
        let swap = node.highest(|memory| memory.peak_swap_bytes).unwrap_or(0);
        let (peak, limit) = (node.peak()?.saturating_add(swap), node.limit());
        let margin = peak / 100 * MARGIN_PERCENT;
        let need = peak.saturating_add(margin.max(LEAST_MARGIN));
        let slowed = node.events.iter().any(|event| event.action() == Action::Slowdown);
        let (fit, need) = match limit {
            Some(limit) if slowed => (Fit::Slowed, need.max(half_again(limit))),
            Some(limit) if need > limit => (Fit::Tight, need),
            Some(limit) if need > limit / 4 * 3 => (Fit::Good, need),
            _ => (Fit::Loose, need),
        };
        let job = Event {
            slurm: named.slurm.clone(),
            host: node.events[0].host.clone(),
            ..Event::default()
        };
        let room = Room::find(need, limit.unwrap_or(0), &job);
        let fixed_margin = (margin < LEAST_MARGIN).then_some(LEAST_MARGIN);
        Some(Self { peak, limit, fixed_margin, fit, room })
    }
}
