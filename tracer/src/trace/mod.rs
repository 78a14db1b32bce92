//! Runs the probes and folds their records into events.

mod ledger;
mod lookup;
mod options;
mod probe;

use std::{mem, time::Duration};

use anyhow::Result;
use lookup::Kernel;
use oomtrace_core::event::{Action, Event, Growth, Host, JobIdentity, Text};
use options::{ChargeHook, Exits};
use tracer_common::{Key, Losses, MAX_GROUPS, request};

use crate::{
    host::{
        self, Stamper, cgroup::Hierarchy, checks, clock::since_boot, numa, procfs,
        slurm::site::Sites, wait::Ticker,
    },
    trace::{
        ledger::{Ledger, Machine},
        probe::{Probes, Settings, record::Record},
    },
};

pub use ledger::Checkpoint;
pub use options::Options;

const TICK: Duration = Duration::from_secs(1);
/// About how many cgroups one tick reads. With more, jobs take turns.
const CGROUPS_A_TICK: usize = 256;

/// What counts as a job.
#[derive(Clone, Debug)]
pub enum Target {
    /// Slurm's jobs. Kills are reported anywhere on the node.
    Slurm,
    /// The cgroup of this name, at most 31 bytes long, with its children `task_N`. Nothing
    /// outside it is reported.
    Run(String),
}

pub struct Tracer {
    kernel: Kernel,
    ledger: Ledger,
    host: Host,
    stamper: Stamper,
    timer: Ticker,
    ticks: usize,
    /// The losses reported so far, and when they were last looked at.
    losses: (Losses, u64),
    target: Target,
    events: Vec<Event>,
}

impl Tracer {
    /// Attaches the probes and picks up running jobs, with what the checkpoint has of them. The
    /// first event is `tracer_start`. Call it within a tokio runtime.
    pub fn start(options: &Options, target: Target, checkpoint: Checkpoint) -> Result<Self> {
        probe::check_privileges()?;
        let (hierarchy, host) = (Hierarchy::find()?, host::local());
        let settings = Settings {
            only_job: if let Target::Run(name) = &target { name } else { "" },
            large_bytes: if options.exits == Exits::All { 0 } else { options.large.0 },
            near_limit_percent: options.near_limit,
            may_use_fentry: options.charge_hook == ChargeHook::Best,
            levels_by_headroom: options.levels_by_headroom,
        };
        let mut ledger = Ledger::new(Machine {
            name: host.name.split('.').next().unwrap_or_default().into(),
            memory_bytes: host.memory_bytes,
            numa_nodes: numa::nodes_with_memory(),
            version: hierarchy.version(),
            boot_id: procfs::boot_id()?,
            start: since_boot(),
            large_bytes: settings.large_bytes,
        });
        let mut probes = Probes::attach(&settings)?;
        // What was lost while the probes were being attached is from before the start.
        let (losses, now) = (probes.losses()?, since_boot());
        ledger.clock.sync();
        let mut start = Event::new(Action::TracerStart, ledger.clock.wall(now));
        let mut sites = Sites::default();
        if matches!(target, Target::Slurm) {
            (start.notes, sites) = (checks::notes(&hierarchy), Sites::read());
        }
        start.notes.extend(probes.notes.iter().cloned());
        let mut stamper = Stamper::new(host.clone());
        let mut tracer = Self {
            kernel: Kernel { probes, hierarchy, sites },
            ledger,
            host,
            events: vec![stamper.stamp(start)],
            stamper,
            timer: Ticker::every(TICK)?,
            ticks: 0,
            losses: (losses, now),
            target,
        };
        tracer.adopt()?;
        tracer.ledger.resume(since_boot(), checkpoint, &mut tracer.kernel);
        tracer.stamp_new();
        release_free_memory();
        Ok(tracer)
    }

    /// The kernel function or tracepoint that triggers samples.
    pub fn charge_hook(&self) -> &'static str {
        self.kernel.probes.charge_hook
    }

    /// What this kernel keeps the probes from measuring.
    pub fn kernel_notes(&self) -> &[Text] {
        &self.kernel.probes.notes
    }

    /// For a tracer inside a limit that may fill. Linux 7.2 overlooks a victim that is exiting, so
    /// to allocate before it has freed anything would have another process killed.
    pub fn wait_for_victims(&mut self) {
        self.kernel.probes.pause = Some(Duration::from_millis(250));
    }

    /// Waits for events. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        while self.events.is_empty() {
            tokio::select! {
                woken = self.kernel.probes.woken() => woken.map(|()| self.fold())?,
                ticked = self.timer.tick() => ticked.and_then(|()| self.tick())?,
            }
        }
        Ok(mem::take(&mut self.events))
    }

    /// The events of all that has happened up to now.
    pub fn drain(&mut self) -> Vec<Event> {
        self.fold();
        mem::take(&mut self.events)
    }

    /// A `snapshot` of each running job whose `snapshot` is `wanted`, and of its steps and tasks.
    /// They are numbered apart, so that the stream has no gaps.
    pub fn snapshot(&mut self, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        self.fold();
        let mut jobs = self.ledger.jobs();
        jobs.retain(|&job| wanted(&self.ledger.event(Action::Snapshot, 0, job)));
        if jobs.is_empty() {
            return Vec::new();
        }
        if let Err(error) = self.read_jobs(&jobs) {
            log::warn!("{error:#}");
        }
        let (now, mut stamper) = (since_boot(), Stamper::new(self.host.clone()));
        let snapshots = jobs.iter().flat_map(|&job| self.ledger.snapshot(now, job, &self.kernel));
        snapshots.map(|event| stamper.stamp(event)).collect()
    }

    /// The running jobs that are growing steadily. It reads nothing from the kernel.
    pub fn growing(&self) -> impl Iterator<Item = (&JobIdentity, Growth)> {
        self.ledger.growing()
    }

    /// What the next tracer needs to carry on with the running jobs.
    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.fold();
        self.read_jobs(&self.ledger.jobs())?;
        Ok(self.ledger.checkpoint(since_boot(), &self.kernel))
    }

    /// Gives an event of the caller's own the next place in the stream.
    pub fn stamp(&mut self, event: Event) -> Event {
        self.stamper.stamp(event)
    }

    /// The last events, ending with `tracer_stop`.
    pub fn stop(mut self) -> Vec<Event> {
        let now = since_boot();
        let mut events = self.drain();
        events.push(self.stamp(Event::new(Action::TracerStop, self.ledger.clock.wall(now))));
        events
    }

    fn fold(&mut self) {
        let records = self.kernel.probes.records();
        self.fold_these(records);
    }

    fn fold_these(&mut self, records: Vec<Record>) {
        self.ledger.clock.sync();
        // A job that ends among these records must already know of the loss.
        if let Ok(totals) = self.kernel.probes.losses() {
            let before = mem::replace(&mut self.losses, (totals, since_boot()));
            self.ledger.note_losses(before, self.losses);
            self.stamp_new();
        }
        for record in records {
            self.ledger.fold(record, &mut self.kernel);
            self.kernel.probes.make_room();
            self.stamp_new();
        }
    }

    fn stamp_new(&mut self) {
        let is_wanted = |event: &Event| match self.target {
            Target::Slurm => true,
            Target::Run(_) => event.run.is_some() || event.is_about_tracer(),
        };
        let events = self.ledger.take_events().into_iter().filter(is_wanted);
        self.events.extend(events.map(|event| self.stamper.stamp(event)));
    }

    /// Catches what changes with no allocation: memory that is freed, locked or collapsed.
    fn tick(&mut self) -> Result<()> {
        // Beside idle jobs there are none, and looking for losses once a tick is enough.
        let records = self.kernel.probes.records();
        if !records.is_empty() {
            self.fold_these(records);
        }
        if mem::take(&mut self.ledger.is_astray) {
            self.reconcile()?;
        }
        self.ticks += 1;
        let turns = 1 + self.ledger.cgroups().len() / CGROUPS_A_TICK;
        for job in self.ledger.jobs().into_iter().skip(self.ticks % turns).step_by(turns) {
            self.kernel.probes.request(&[request::TICK, job])?;
        }
        self.fold();
        for job in self.ledger.abandoned(since_boot(), &self.kernel) {
            self.kernel.probes.request(&[request::READ_JOB, job])?;
            self.fold();
            self.ledger.abandon(since_boot(), job, &mut self.kernel);
            self.stamp_new();
        }
        for (key, stat) in self.ledger.stats_due(since_boot(), &self.kernel) {
            self.kernel.probes.request(&[request::SET_LAZY, key, stat.lazy()])?;
            if let Some(bytes) = stat.hugetlb {
                self.kernel.probes.request(&[request::SET_HUGETLB, key, bytes])?;
            }
        }
        self.ledger.tidy(since_boot());
        if self.ledger.shrink() {
            release_free_memory();
        }
        Ok(())
    }

    fn adopt(&mut self) -> Result<()> {
        // The probes stop when the ring is half full, and then pass over what they have announced.
        for _ in 0..MAX_GROUPS {
            let is_done = self.kernel.probes.request(&[request::ADOPT])?;
            self.fold();
            if is_done {
                break;
            }
        }
        self.read_jobs(&self.ledger.jobs())
    }

    fn read_jobs(&mut self, jobs: &[Key]) -> Result<()> {
        self.ledger.tidy(since_boot());
        if jobs.is_empty() {
            return Ok(());
        }
        for &job in jobs {
            self.kernel.probes.request(&[request::READ_JOB, job])?;
            self.fold();
        }
        self.kernel.probes.request(&[request::READ_PROCESSES])?;
        self.fold();
        Ok(())
    }

    fn reconcile(&mut self) -> Result<()> {
        self.adopt()?;
        let probes = &self.kernel.probes;
        let commands = probes.command_keys();
        let known = self.ledger.cgroups().chain(commands.iter().map(|key| key.group));
        let gone = known.filter(|&key| !probes.is_tracked(key)).collect();
        // Those that went just now still have their last word in the ring.
        self.fold();
        self.ledger.reconcile(since_boot(), commands, gone, &mut self.kernel);
        self.stamp_new();
        Ok(())
    }
}

/// Parsing the kernel's BTF, or a job of thousands of tasks, takes far more memory than the rest.
fn release_free_memory() {
    // SAFETY: this only asks the allocator to return its free pages.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0)
    };
}
