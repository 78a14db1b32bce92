//! What may be a better remedy than more memory.

use crate::{
    analysis::tools::Setting,
    event::{Cause, Event, Growth, MIB, Oom, Text, is_numbered},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Alternative {
    /// The victim's own memory setting was too large for the limit.
    Setting(Setting),
    /// Finding a leak, unless the growth is meant.
    FindLeak(Growth),
    /// Steps that ran at once could take turns.
    StepsInTurn,
    /// So many processes of this command ran on so few CPUs.
    FewerWorkers {
        name: Text,
        count: u64,
        cpus: u32,
    },
    FewerProcesses,
    /// This task held far more than the others of its step.
    EvenOut {
        task: u32,
    },
    /// The kernel held most of the memory, for this reason.
    Release(Cause),
}

impl Alternative {
    pub fn of(kill: &Event, oom: &Oom) -> Option<Self> {
        if let Some(cause @ (Cause::PageTables | Cause::Sockets | Cause::Kernel)) = oom.cause {
            return Some(Self::Release(cause));
        }
        Self::setting(kill, oom)
            .or(kill.growth.map(Self::FindLeak))
            .or_else(|| Self::steps(oom))
            .or_else(|| Self::workers(kill, oom))
            .or((oom.cause == Some(Cause::ManyProcesses)).then_some(Self::FewerProcesses))
            .or_else(|| Self::uneven(kill, oom))
    }

    /// Like processes share what the others leave, and the rest is the victim's.
    fn setting(kill: &Event, oom: &Oom) -> Option<Self> {
        let victim = kill.process.as_ref()?;
        let (like, others): (Vec<_>, Vec<_>) =
            oom.commands.iter().partition(|it| it.name == victim.name);
        let taken = others.iter().map(|it| it.used_bytes).fold(0, u64::saturating_add);
        let count = like.first().map_or(1, |it| it.count.max(1));
        Setting::of(victim, oom.limit_bytes?.saturating_sub(taken) / count).map(Self::Setting)
    }

    /// The batch step launches the others, so it cannot take turns with them.
    fn steps(oom: &Oom) -> Option<Self> {
        let least = oom.limit_bytes? / 20;
        let large = oom
            .steps
            .iter()
            .filter(|it| it.used_bytes > least && it.step.as_deref().is_some_and(is_numbered));
        (oom.cause == Some(Cause::OtherStep) && large.count() > 1).then_some(Self::StepsInTurn)
    }

    /// One more than the CPUs is a pool's parent.
    fn workers(kill: &Event, oom: &Oom) -> Option<Self> {
        let (cpus, largest) = (kill.slurm.as_ref()?.request?.cpus?, oom.commands.first()?);
        let is_crowded =
            oom.cause != Some(Cause::OneProcess) && largest.count > u64::from(cpus) + 1;
        is_crowded.then(|| Self::FewerWorkers {
            name: largest.name.clone(),
            count: largest.count,
            cpus,
        })
    }

    fn uneven(kill: &Event, oom: &Oom) -> Option<Self> {
        let tasks = || oom.tasks.iter().filter(|row| row.step.as_ref() == kill.step());
        let (largest, _) = imbalance(tasks().map(|row| row.used_bytes))?;
        let row = tasks().find(|row| row.used_bytes == largest)?;
        Some(Self::EvenOut { task: row.rank.or(row.task)? })
    }
}

/// The largest of several sizes and the median of the rest, if it is at least half as large again.
pub fn imbalance(sizes: impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable();
    let largest = sizes.pop()?;
    let median = *sizes.get(sizes.len() / 2)?;
    (largest >= median.saturating_add(median / 2) && largest - median >= 16 * MIB)
        .then_some((largest, median))
}
