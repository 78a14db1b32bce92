//! Turns a need in bytes into an option that makes Slurm give that limit.

use std::fmt;

use crate::event::{Event, GIB, MIB, Request, Site, Slurm};

const MEM: &str = "--mem";
const PER_CPU: &str = "--mem-per-cpu";
const PER_GPU: &str = "--mem-per-gpu";

/// An option of `sbatch`, `srun` or `oomtrace run`, such as `--mem=450M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ask {
    /// What it comes to on the node.
    total: u64,
    bytes: u64,
    option: &'static str,
    /// The option that the job may have used, where that is another.
    pub replaces: Option<&'static str>,
}

/// Whether the node has what a job needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Enough(Ask),
    /// The node has less than the need, and this is about all that a job can ask for.
    Scarce(Ask),
    /// The request is already about all that a job can ask for, which is this.
    Exhausted(u64),
}

/// How a job's request became its limit on one node.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    option: &'static str,
    /// The CPUs or GPUs that the option is multiplied by.
    units: u64,
    /// The request that gave the limit.
    total: u64,
    site: Site,
    replaces: Option<&'static str>,
    /// The most that a job can ask for on the node.
    most: Option<u64>,
}

impl Terms {
    /// A job's variables may be those of the job that submitted it, or of another component. So
    /// one is believed only if it explains the limit that was measured.
    pub fn new(slurm: Option<&Slurm>, node_bytes: Option<u64>, limit: u64) -> Self {
        let site = slurm.and_then(|slurm| slurm.site).unwrap_or_default();
        let Request { mem_per_node_bytes, mem_per_cpu_bytes, mem_per_gpu_bytes, cpus, gpus } =
            slurm.and_then(|slurm| slurm.request).unwrap_or_default();
        let total = request_behind(limit, site.allowed_ram_percent);
        let options = [
            (MEM, mem_per_node_bytes, Some(1)),
            (PER_GPU, mem_per_gpu_bytes, gpus),
            (PER_CPU, mem_per_cpu_bytes, cpus),
        ];
        let explaining = options.into_iter().find_map(|(option, each, count)| {
            let units = multiple(total, each?)?;
            count.is_none_or(|count| u64::from(count) == units).then_some((option, units))
        });
        let claimed = options.into_iter().find(|(_, each, _)| each.is_some()).map(|it| it.0);
        let (option, units) = explaining.unwrap_or((MEM, 1));
        // No site lets jobs have a node's whole memory.
        let most =
            node_bytes.map(|node| node - node / 20).into_iter().chain(site.max_mem_bytes).min();
        let replaces = claimed.filter(|&claimed| explaining.is_none() && claimed != MEM);
        Self { option, units, total, site, replaces, most }
    }

    pub fn of(event: &Event, limit: u64) -> Self {
        Self::new(event.slurm.as_ref(), event.host.memory_bytes, limit)
    }

    /// The same for one step, whose own option is nowhere on record.
    pub fn for_step(self, limit: u64) -> Self {
        Self { option: MEM, units: 1, total: self.request_for(limit), replaces: None, ..self }
    }

    /// Whether a step with this limit has it as its CPUs' share of the job's `--mem-per-cpu`.
    pub fn gives_share(&self, step_limit: u64) -> bool {
        let total = request_behind(step_limit, self.site.allowed_ram_percent);
        self.option == PER_CPU && multiple(total, self.total / self.units).is_some()
    }

    /// Above 100%, cgroup v2 throttles a job beyond its request, so the extra does not count.
    fn request_for(&self, limit: u64) -> u64 {
        request_behind(limit, self.site.allowed_ram_percent.map(|percent| percent.min(100.0)))
    }

    pub fn room(&self, need: u64) -> Room {
        let wanted = self.request_for(need);
        // Slurm meets a request beyond MaxMemPerCPU with more CPUs that have less each, which is
        // still over half of the maximum. The number of CPUs that was asked for is then not known.
        let is_rewritten =
            |most| self.total / self.units > most / 2 || round_up(wanted / self.units) > most;
        let terms = match self.site.max_mem_per_cpu_bytes.filter(|_| self.option == PER_CPU) {
            Some(most) if is_rewritten(most) => {
                Self { option: MEM, units: 1, replaces: Some(PER_CPU), ..*self }
            }
            _ => *self,
        };
        let Self { option, units, replaces, .. } = terms;
        let ask = |bytes: u64| Ask { total: bytes.saturating_mul(units), bytes, option, replaces };
        let enough = ask(round_up(wanted.div_ceil(units)));
        match self.most.map(|most| (most, ask(round_down(most / units)))) {
            Some((most, all)) if enough > all && all.total <= self.total => Room::Exhausted(most),
            Some((_, all)) if enough > all => Room::Scarce(all),
            _ => Room::Enough(enough),
        }
    }
}

impl Room {
    pub fn ask(self) -> Option<Ask> {
        match self {
            Self::Enough(ask) | Self::Scarce(ask) => Some(ask),
            Self::Exhausted(_) => None,
        }
    }
}

/// The request of which `AllowedRAMSpace` makes this limit.
fn request_behind(limit: u64, allowed_percent: Option<f64>) -> u64 {
    (limit as f64 * 100.0 / allowed_percent.unwrap_or(100.0)) as u64
}

/// How many times `each` makes `total`, allowing for Slurm's and the kernel's rounding.
fn multiple(total: u64, each: u64) -> Option<u64> {
    let times = total.saturating_add(each / 2).checked_div(each).filter(|&times| times > 0)?;
    (total.abs_diff(times.saturating_mul(each)) < MIB / 2).then_some(times)
}

fn round_up(bytes: u64) -> u64 {
    bytes.max(1).div_ceil(grain(bytes)).saturating_mul(grain(bytes))
}

pub fn round_down(bytes: u64) -> u64 {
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

    /// Sizes are MiB, and the node has 256 GiB.
    fn room(need: u64, limit: u64, request: Request, site: Site) -> String {
        let slurm = Slurm { request: Some(request), site: Some(site), ..Slurm::default() };
        match Terms::new(Some(&slurm), Some(256 * GIB), limit * MIB).room(need * MIB) {
            Room::Enough(ask @ Ask { replaces: Some(old), .. }) => format!("{ask} for {old}"),
            Room::Enough(ask) => ask.to_string(),
            Room::Scarce(ask) => format!("only {ask}"),
            Room::Exhausted(_) => "none".into(),
        }
    }

    fn per_cpu(each: u64, cpus: u32) -> Request {
        Request { mem_per_cpu_bytes: Some(each * MIB), cpus: Some(cpus), ..Request::default() }
    }

    #[test]
    fn a_request_is_rounded_up_to_about_two_digits() {
        let asks = [443, 1536, 6144, 13_313]
            .map(|need| room(need, 300, Request::default(), Site::default()));
        assert_eq!(asks, ["--mem=450M", "--mem=1600M", "--mem=6G", "--mem=14G"]);
    }

    #[test]
    fn a_request_keeps_the_jobs_option_only_where_that_explains_its_limit() {
        let ask = |request| room(1200, 400, request, Site::default());
        assert_eq!(ask(per_cpu(100, 4)), "--mem-per-cpu=300M");
        assert_eq!(
            ask(Request { mem_per_gpu_bytes: Some(200 * MIB), ..Request::default() }),
            "--mem-per-gpu=600M"
        );
        assert_eq!(
            ask(Request { mem_per_node_bytes: Some(400 * MIB), ..per_cpu(100, 1) }),
            "--mem=1200M"
        );
        assert_eq!(ask(per_cpu(100, 1)), "--mem=1200M for --mem-per-cpu");
    }

    #[test]
    fn a_request_allows_for_the_sites_settings() {
        let percent = |it| Site { allowed_ram_percent: Some(it), ..Site::default() };
        assert_eq!(room(600, 300, per_cpu(100, 4), percent(75.0)), "--mem-per-cpu=200M");
        assert_eq!(room(1200, 600, per_cpu(100, 4), percent(150.0)), "--mem-per-cpu=300M");
        let capped = Site { max_mem_per_cpu_bytes: Some(100 * MIB), ..Site::default() };
        assert_eq!(room(200, 400, per_cpu(100, 4), capped), "--mem=200M for --mem-per-cpu");
        assert_eq!(room(320, 160, per_cpu(40, 4), capped), "--mem-per-cpu=80M");
    }

    #[test]
    fn a_request_never_exceeds_the_node() {
        let small = Site { max_mem_bytes: Some(7_500 * MIB), ..Site::default() };
        assert_eq!(room(300_000, 200_000, Request::default(), Site::default()), "only --mem=243G");
        assert_eq!(room(9_000, 4_000, per_cpu(1000, 4), small), "only --mem-per-cpu=1800M");
        assert_eq!(room(9_000, 7_500, Request::default(), small), "none");
    }
}
