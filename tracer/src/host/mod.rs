//! Reads this machine: its cgroups, Slurm's settings, `/proc`, NUMA nodes and clock.

pub mod cgroup;
pub(crate) mod checks;
pub(crate) mod clock;
pub(crate) mod numa;
pub(crate) mod procfs;
pub mod sandbox;
pub(crate) mod slurm;
mod stamp;
pub(crate) mod usage;
pub(crate) mod wait;

use jiff::tz::TimeZone;
use nix::unistd::User;
use oomtrace_core::{
    event::{Host, Text},
    render::Context,
};
pub(crate) use stamp::Stamper;

/// The machine that this runs on.
pub(crate) fn local() -> Host {
    Host {
        name: nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes().into(),
        memory_bytes: nix::sys::sysinfo::sysinfo().ok().map(|info| info.ram_total()),
    }
}

/// This machine's time zone, and the line in `OOMTRACE_ADVICE`.
pub(crate) fn render_context() -> Context {
    let line = std::env::var_os("OOMTRACE_ADVICE").filter(|line| !line.is_empty());
    Context {
        zone: TimeZone::system(),
        site_advice: line.map(|line| line.as_encoded_bytes().into()),
    }
}

/// The user's name, or else the id.
pub(crate) fn user_name(uid: u32) -> Text {
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name).into()
}
