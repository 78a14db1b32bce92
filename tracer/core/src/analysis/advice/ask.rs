//! Turns a need in bytes into the option that the job used.

use std::fmt;

use crate::event::{Event, GIB, MIB, Request};

/// An option of `sbatch`, `srun` or `oomtrace run`, such as `--mem=450M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ask {
    pub bytes: u64,
    pub option: &'static str,
}

/// Whether the node has what a job needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Enough(Ask),
    /// The node has less than the need, and this is about all of it.
    Scarce(Ask),
    /// The limit is already about all that the node has.
    Exhausted,
}

impl Room {
    /// `limit` is what the request of the job in `event` came to on that node.
    pub fn find(need: u64, limit: u64, event: &Event) -> Self {
        let request = event.slurm.as_ref().and_then(|slurm| slurm.request).unwrap_or_default();
        let (option, each) = option(request, limit);
        let share = |bytes: u64| {
            let share = u128::from(bytes) * u128::from(each.max(1)) / u128::from(limit.max(1));
            u64::try_from(share).unwrap_or(u64::MAX)
        };
        let wanted = round_up(share(need));
        // No site lets jobs have a node's whole memory.
        match event.host.memory_bytes.map(|node| round_down(share(node - node / 20))) {
            Some(most) if wanted > most && most <= each => Self::Exhausted,
            Some(most) if wanted > most => Self::Scarce(Ask { bytes: most, option }),
            _ => Self::Enough(Ask { bytes: wanted, option }),
        }
    }
}

/// The option, and its value that gave `limit`.
fn option(request: Request, limit: u64) -> (&'static str, u64) {
    let plausible = |bytes: &u64| (1..=limit).contains(bytes);
    let per_gpu = request.mem_per_gpu_bytes.filter(plausible).map(|each| ("--mem-per-gpu", each));
    let per_cpu = request.mem_per_cpu_bytes.filter(plausible).map(|each| ("--mem-per-cpu", each));
    per_gpu.or(per_cpu).unwrap_or(("--mem", limit))
}

fn round_up(bytes: u64) -> u64 {
    bytes.max(1).div_ceil(grain(bytes)).saturating_mul(grain(bytes))
}

fn round_down(bytes: u64) -> u64 {
    bytes - bytes % grain(bytes)
}

/// A figure is rounded to about two digits.
fn grain(bytes: u64) -> u64 {
    match bytes / MIB {
        _ if bytes.is_multiple_of(GIB) => GIB,
        ..1000 => 10 * MIB,
        1000..8192 => 100 * MIB,
        _ => GIB,
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (unit, letter) = if self.bytes.is_multiple_of(GIB) { (GIB, 'G') } else { (MIB, 'M') };
        write!(f, "{}={}{letter}", self.option, self.bytes / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Slurm;

    fn room(need: u64, limit: u64, request: Request, node: u64) -> String {
        let slurm = Some(Slurm { request: Some(request), ..Slurm::default() });
        let mut event = Event { slurm, ..Event::default() };
        event.host.memory_bytes = Some(node);
        match Room::find(need, limit, &event) {
            Room::Enough(ask) => ask.to_string(),
            Room::Scarce(ask) => format!("only {ask}"),
            Room::Exhausted => "none".into(),
        }
    }

    #[test]
    fn a_request_is_rounded_up_to_about_two_digits() {
        let asks = [443 * MIB, 1536 * MIB, 6 * GIB, 13 * GIB + MIB]
            .map(|need| room(need, 300 * MIB, Request::default(), 256 * GIB));
        assert_eq!(asks, ["--mem=450M", "--mem=1600M", "--mem=6G", "--mem=14G"]);
    }

    #[test]
    fn a_request_keeps_the_option_that_the_job_used() {
        let per_cpu = Request { mem_per_cpu_bytes: Some(2 * GIB), ..Request::default() };
        let per_gpu = Request { mem_per_gpu_bytes: Some(4 * GIB), ..Request::default() };
        assert_eq!(room(12 * GIB, 8 * GIB, per_cpu, 256 * GIB), "--mem-per-cpu=3G");
        assert_eq!(room(12 * GIB, 8 * GIB, per_gpu, 256 * GIB), "--mem-per-gpu=6G");
    }

    #[test]
    fn a_request_never_exceeds_the_node() {
        let per_cpu = Request { mem_per_cpu_bytes: Some(25 * GIB), ..Request::default() };
        assert_eq!(room(300 * GIB, 200 * GIB, Request::default(), 256 * GIB), "only --mem=243G");
        assert_eq!(room(300 * GIB, 200 * GIB, per_cpu, 256 * GIB), "only --mem-per-cpu=30G");
        assert_eq!(room(375 * GIB, 250 * GIB, Request::default(), 256 * GIB), "none");
    }
}
