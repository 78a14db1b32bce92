//! The service: the tracer, with a history that owners can ask about.
//!
//! [`service`] runs the loop.

mod checkpoints;
pub mod client;
mod downtime;
mod metrics;
pub mod outputs;
mod protocol;
mod server;
mod service;
mod systemd;

use std::{
    fs::{self, File, Permissions, TryLockError},
    net::SocketAddr,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::{builder::BoolishValueParser, value_parser};
use jiff::SignedDuration;
use oomtrace_core::event::{MIB, Size};

use self::{
    checkpoints::Checkpoints,
    downtime::Downtime,
    outputs::{Outputs, counters::Counters, export, notices::Notices, on_kill, recorder::Recorder},
    protocol::{RUN_DIR, SOCKET},
    service::{Handle, Service},
};
use crate::{
    daemon::outputs::stream::{self, Format, Stream},
    history::store::Bounds,
    trace::{self, Target, Tracer},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Print one JSON event a line
    #[arg(long, env = "OOMTRACE_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    /// Include the arguments of commands, which can hold secrets, in the output and for --on-kill
    #[arg(long, env = "OOMTRACE_ARGS", value_parser = BoolishValueParser::new())]
    args: bool,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9845
    #[arg(long, value_name = "ADDR", env = "OOMTRACE_METRICS")]
    metrics: Option<SocketAddr>,
    /// Run this for each kill, with the event on its standard input
    #[arg(long, value_name = "PROGRAM", env = "OOMTRACE_ON_KILL")]
    on_kill: Option<PathBuf>,
    /// Leave each job's events for its owner in this folder on a shared file system
    #[arg(long, value_name = "DIR", env = "OOMTRACE_EXPORT")]
    export: Option<PathBuf>,
    /// Keep the history in this folder
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/lib/oomtrace",
        env = "OOMTRACE_STATE_DIR"
    )]
    state_dir: PathBuf,
    /// Drop the oldest history beyond this size
    #[arg(long, value_name = "SIZE", default_value = "128M", env = "OOMTRACE_STORE_SIZE")]
    store_size: Size,
    /// Keep routine events this long
    #[arg(long, value_name = "DAYS", default_value_t = 30, env = "OOMTRACE_KEEP_DAYS")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    keep_days: u16,
    /// Keep kills this long, and at least as long as routine events
    #[arg(long, value_name = "DAYS", default_value_t = 180, env = "OOMTRACE_KEEP_KILLS_DAYS")]
    keep_kills_days: u16,
    #[command(flatten)]
    tracer: trace::Options,
}

impl Options {
    fn bounds(&self) -> Result<Bounds> {
        if self.store_size < Size(MIB) {
            bail!("a history of {} is too small: set --store-size to 1M or more", self.store_size);
        }
        let days = |days| SignedDuration::from_hours(24 * i64::from(days));
        let (routine_age, kill_age) = (days(self.keep_days), days(self.keep_kills_days));
        Ok(Bounds { bytes: self.store_size.0, routine_age, kill_age })
    }
}

/// Serves until SIGINT or SIGTERM.
pub async fn run(options: Options) -> Result<()> {
    let interrupted = stream::interrupted()?;
    let (bounds, format) = (options.bounds()?, Format { json: options.json, args: options.args });
    let _lock = lock()?;
    let (handle, errands) = Handle::new();
    if let Some(address) = options.metrics {
        tokio::spawn(metrics::serve(address, handle.clone()));
    }
    let on_kill = options.on_kill.map(|program| on_kill::start(program, format)).transpose()?;
    let history = Recorder::start(&options.state_dir, bounds)?;
    let mut outputs = Outputs {
        stream: Stream::start(format)?,
        export: options.export.map(|dir| export::start(dir, history.clone())).transpose()?,
        notices: Notices::new(Path::new(RUN_DIR).join("untold"))?,
        counters: Counters::new(),
        on_kill,
        history,
    };
    let downtime = Downtime::find(&outputs.history);
    let checkpoints = Checkpoints::new(&options.state_dir);
    let checkpoint = checkpoints.load(&outputs.history);
    let mut tracer = Tracer::start(&options.tracer, Target::Slurm, checkpoint)?;
    tokio::spawn(server::serve(server::bind()?, handle));
    outputs.publish(downtime.map_or_else(Vec::new, |it| it.close(&mut tracer)));
    systemd::notify("READY=1");
    let until = async {
        interrupted.await;
        _ = fs::remove_file(SOCKET);
    };
    Service { tracer, outputs, checkpoints }.run(errands, until).await
}

/// The kernel lets go of the lock however the daemon ends.
fn lock() -> Result<File> {
    let path = Path::new(RUN_DIR).join("lock");
    let file = fs::create_dir_all(RUN_DIR)
        .and_then(|()| fs::set_permissions(RUN_DIR, Permissions::from_mode(0o755)))
        .and_then(|()| File::options().append(true).create(true).mode(0o600).open(&path))
        .map_err(|error| {
            anyhow::anyhow!("cannot write in {RUN_DIR}: {error}; run the daemon as root")
        })?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another daemon is running and holds {}: stop it, or use `oomtrace watch` beside it",
                path.display()
            )
        }
        locked => locked.map(|()| file).with_context(|| format!("cannot lock {}", path.display())),
    }
}
