//! The options of every command that traces.

use oomtrace_core::event::Size;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Which exits of a job's processes to report
    #[arg(long, value_enum, default_value_t = Exits::Notable, env = "OOMTRACE_EXITS")]
    pub exits: Exits,
    /// The peak that makes a process's exit notable
    #[arg(long, value_name = "SIZE", default_value = "256M", env = "OOMTRACE_LARGE")]
    pub large: Size,
    /// Warn when used memory passes this share of a limit
    #[arg(long, value_name = "PERCENT", default_value_t = 90, env = "OOMTRACE_NEAR_LIMIT")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    pub near_limit: u8,
    /// Where to sample from, for comparing the two
    #[arg(long, hide = true, value_enum, default_value_t = ChargeHook::Best, env = "OOMTRACE_CHARGE_HOOK")]
    pub charge_hook: ChargeHook,
    /// Find the full limit as on a kernel that does not show it, for testing that
    #[arg(long, hide = true)]
    pub levels_by_headroom: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Exits {
    /// Deaths by signal, and large processes
    Notable,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ChargeHook {
    Best,
    Tracepoint,
}
