//! The running probes: their records, their maps, and the requests that they answer.

mod btf;
mod layout;
mod load;
pub mod record;
mod skips;

use std::{collections::HashSet, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use aya::{
    maps::{Array, HashMap, MapData, RingBuf},
    programs::{RawTracePoint, RawTracePointRunOptions, TestRun},
};
use aya_log::EbpfLogger;
use bytemuck::{bytes_of_mut, cast};
use layout::Support;
use load::Loaded;
use nix::unistd::{SysconfVar, sysconf};
use oomtrace_core::event::Text;
use record::Record;
use skips::Skips;
use tokio::io::unix::AsyncFd;
use tracer_common::{CommandKey, CommandTotals, Config, Group, Key, Losses, MAX_NUMA_NODES};

use crate::host::{
    numa,
    wait::{is_readable, watch_readable},
};

pub use load::check_privileges;

/// More than a ring holds, so one drain takes all that was there and still comes to an end.
const MOST_RECORDS: usize = 70_000;

pub struct Settings<'a> {
    /// The name of the one cgroup that counts as a job, or else empty.
    pub only_job: &'a str,
    /// Exits are reported from this peak on.
    pub large_bytes: u64,
    pub near_limit_percent: u8,
    pub may_use_fentry: bool,
    pub levels_by_headroom: bool,
}

pub struct Probes {
    loaded: Loaded,
    kills: AsyncFd<RingBuf<MapData>>,
    routine: AsyncFd<RingBuf<MapData>>,
    /// Taken from the ring of kills ahead of their turn.
    early: Vec<Record>,
    commands: HashMap<MapData, [u64; 3], [u64; 8]>,
    groups: HashMap<MapData, Key, [u8; size_of::<Group>()]>,
    losses: Array<MapData, [u64; 3]>,
    skips: Skips,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// Where the sampler is attached.
    pub charge_hook: &'static str,
    /// What this kernel keeps the probes from measuring.
    pub notes: Vec<Text>,
    /// How long to do nothing before reading a kill.
    pub pause: Option<Duration>,
}

impl Probes {
    pub fn attach(settings: &Settings) -> Result<Self> {
        let Support { layout, has_twins, notes } =
            layout::read_kernel(settings.levels_by_headroom)?;
        let mut loaded = Loaded::new(&layout, &config(settings, has_twins)?)?;
        let watched = loaded.attach_hooks(has_twins)?;
        let charge_hook = loaded.attach_sampler(settings.may_use_fentry)?;
        let logger = log::log_enabled!(log::Level::Debug)
            .then(|| EbpfLogger::init(&mut loaded.ebpf))
            .transpose()?;
        let mut take = |name| {
            loaded.ebpf.take_map(name).with_context(|| format!("the probes have no map {name}"))
        };
        Ok(Self {
            kills: watch_readable(take("KILLS")?.try_into()?)?,
            routine: watch_readable(take("ROUTINE")?.try_into()?)?,
            commands: take("COMMANDS")?.try_into()?,
            groups: take("GROUPS")?.try_into()?,
            losses: take("LOSSES")?.try_into()?,
            skips: Skips::new(watched, take("COVERED")?.try_into()?, has_twins)?,
            early: Vec::new(),
            loaded,
            logger,
            charge_hook,
            notes,
            pause: None,
        })
    }

    /// Waits until a probe asks for attention. Call [`Self::records`] next.
    pub async fn woken(&self) -> Result<()> {
        tokio::select! {
            _ = async {}, if !self.early.is_empty() => {}
            ready = self.kills.readable() => ready?.clear_ready(),
            ready = self.routine.readable() => ready?.clear_ready(),
        }
        Ok(())
    }

    /// All that the probes have sent, in order of time.
    pub fn records(&mut self) -> Vec<Record> {
        if let Some(pause) = self.pause.filter(|_| is_readable(self.kills.get_ref())) {
            thread::sleep(pause);
        }
        // A kill needs the routine records before it, and a job's end needs the kills before it.
        let mut records = std::mem::take(&mut self.early);
        drain(&mut self.kills, &mut records);
        for _ in 0..8 {
            drain(&mut self.routine, &mut records);
            if drain(&mut self.kills, &mut records) == 0 {
                break;
            }
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        records.sort_by_key(|record| record.time);
        records
    }

    /// Empties the ring of kills into the next records. One OOM can have thousands of victims,
    /// which come faster than they are explained.
    pub fn make_room(&mut self) {
        if self.early.len() < MOST_RECORDS / 8 {
            drain(&mut self.kills, &mut self.early);
        }
    }

    /// Runs one of [`tracer_common::request`]. Its answer is among the next records, and it says
    /// whether that is the whole answer.
    pub fn request(&self, arguments: &[u64]) -> Result<bool> {
        let program: &RawTracePoint =
            self.loaded.ebpf.program("on_request").context("a probe is missing")?.try_into()?;
        let mut options = RawTracePointRunOptions::default();
        options.args[..arguments.len()].copy_from_slice(arguments);
        let result = program.test_run(options).context(
            "the kernel refused to run a probe by hand, which needs Linux 5.10 or RHEL 8.5",
        )?;
        Ok(result.return_value == 0)
    }

    /// The totals since the start, of what is no one job's loss.
    pub fn losses(&mut self) -> Result<Losses> {
        let losses: Losses = cast(self.losses.get(&0, 0)?);
        Ok(Losses { records: losses.records + self.skips.missed()?, ..losses })
    }

    pub fn command(&self, key: CommandKey) -> Option<CommandTotals> {
        self.commands.get(&cast(key), 0).ok().map(cast)
    }

    pub fn take_command(&mut self, key: CommandKey) -> Option<CommandTotals> {
        let totals = self.command(key)?;
        self.commands.remove(&cast(key)).ok()?;
        Some(totals)
    }

    pub fn command_keys(&self) -> HashSet<CommandKey> {
        // A listing starts over when an entry goes from under it, so it needs a bound.
        self.commands.keys().flatten().take(4 * MOST_RECORDS).map(cast).collect()
    }

    pub fn is_tracked(&self, key: Key) -> bool {
        self.groups.get(&key, 0).is_ok()
    }
}

fn drain(ring: &mut AsyncFd<RingBuf<MapData>>, records: &mut Vec<Record>) -> usize {
    let before = records.len();
    while let Some(item) = ring.get_mut().next() {
        records.extend(Record::decode(&item));
        if records.len() - before == MOST_RECORDS {
            break;
        }
    }
    records.len() - before
}

fn config(settings: &Settings, has_twins: bool) -> Result<Config> {
    let nodes = numa::online_nodes();
    ensure!(
        nodes.len() <= MAX_NUMA_NODES,
        "this node has more than {MAX_NUMA_NODES} NUMA nodes, which is not supported"
    );
    let mut config = Config {
        only_job: [0; 4],
        large: settings.large_bytes,
        near_limit_percent: settings.near_limit_percent.into(),
        has_twins: has_twins.into(),
        page_shift: sysconf(SysconfVar::PAGE_SIZE)?.context("no page size")?.trailing_zeros(),
        numa_node_count: nodes.len() as u32,
        numa_nodes: [0; MAX_NUMA_NODES],
    };
    config.numa_nodes[..nodes.len()].copy_from_slice(&nodes);
    let only_job = bytes_of_mut(&mut config.only_job);
    ensure!(
        settings.only_job.len() < only_job.len(),
        "the cgroup name {} is too long",
        settings.only_job
    );
    only_job[..settings.only_job.len()].copy_from_slice(settings.only_job.as_bytes());
    Ok(config)
}
