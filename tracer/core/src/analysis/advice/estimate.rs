//! How much a killed job needs. A kill cuts the peak short, so every figure here is an estimate.

use super::{alternative::Alternative, ask::round_down, need::with_margin};
use crate::{
    analysis::tools::Setting,
    event::{Event, Growth, Oom},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The limit to ask for.
    pub bytes: u64,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// An earlier job ran the same command to its end, and needed so much.
    EarlierRun { job_id: u32, needed: u64 },
    /// The program's own setting keeps it within this.
    Setting,
    /// Steady growth would reach `bytes` in the time that the job had left.
    Growth { seconds: u64, bytes: u64 },
    /// What was held and what was about to be filled come to `bytes`, and more may follow.
    InSight { bytes: u64, tenths: u64 },
    /// Nothing shows the need.
    Multiple { tenths: u64 },
}

impl Estimate {
    /// The need is above what is in sight, so a multiple of that is too large by no more than the
    /// multiple itself. A first kill is seldom a near miss, but a second one may be.
    pub fn of(kill: &Event, oom: &Oom, limit: u64, alternative: Option<&Alternative>) -> Self {
        let (outlook, earlier) = (oom.outlook.unwrap_or_default(), oom.earlier.unwrap_or_default());
        let held = limit.saturating_add(oom.kinds.swap_bytes.unwrap_or(0));
        let ahead = outlook.untouched_bytes.saturating_add(outlook.behind_bytes);
        let least = held.saturating_add(ahead).max(earlier.killed_at_bytes.unwrap_or(0));
        if let Some((job_id, needed)) =
            earlier.job_id.zip(earlier.needed_bytes).filter(|it| it.1 >= least)
        {
            return Self {
                bytes: with_margin(needed),
                basis: Basis::EarlierRun { job_id, needed },
            };
        }

        let times = |bytes: u64, tenths: u64| bytes.saturating_mul(tenths) / 10;
        let is_repeat = earlier.killed_at_bytes.is_some();
        let tenths = if is_repeat { 25 } else { 30 };
        let blind = Self {
            bytes: round_down(times(held.max(earlier.killed_at_bytes.unwrap_or(0)), tenths)),
            basis: Basis::Multiple { tenths },
        };
        // A program that sweeps a block goes on to copy it. One that fills it gradually has sized it
        // for its whole run, and may never fill it. A request that was raised before gets no more slack.
        let may_be_copied = !is_repeat && outlook.block.is_none_or(|block| !block.gradual);
        let tenths = if may_be_copied { 20 } else { 10 };
        let seen =
            Self { bytes: times(least, tenths), basis: Basis::InSight { bytes: least, tenths } };
        // A small block is one of many. A tool's buffer is a ceiling, which the input may not reach.
        let is_large = may_be_copied && outlook.block.is_some_and(|block| block.bytes >= held / 2);
        let setting =
            if let Some(Alternative::Setting(it)) = alternative { Some(it) } else { None };
        let is_kernels = matches!(alternative, Some(Alternative::Release(_)));
        let is_telling = setting.is_none() && !is_kernels && (is_large || seen.bytes > blind.bytes);
        let estimate = kill
            .growth
            .and_then(|it| Self::by_time_limit(kill, it, least))
            .unwrap_or(if is_telling { seen } else { blind });
        match setting.and_then(Setting::need).filter(|&need| need < estimate.bytes) {
            Some(bytes) => Self { bytes, basis: Basis::Setting },
            None => estimate,
        }
    }

    fn by_time_limit(kill: &Event, growth: Growth, least: u64) -> Option<Self> {
        let end = kill.slurm.as_ref()?.end_time?;
        let seconds = u64::try_from(end.duration_since(kill.timestamp).as_secs()).ok()?;
        // Slurm gives a job with no time limit a year.
        (seconds < 300 * 86_400).then_some(())?;
        let bytes = least.saturating_add(growth.bytes_per_second.saturating_mul(seconds));
        Some(Self { bytes: with_margin(bytes), basis: Basis::Growth { seconds, bytes } })
    }
}
