//! The scenarios. Each file registers its own with `scenarios!`.

mod attribution;
mod causes;
mod doctor;
mod explain;
mod foreground;
mod late_start;
mod login;
mod not_oom;
mod outside;
mod peaks;
mod pressure;
mod report;
mod epilog;
mod mishaps;
mod outputs;
mod run;
mod slurm_says;
mod socket;
mod usage;
mod victims;
mod watch;

fn main() -> anyhow::Result<std::process::ExitCode> {
    oomtrace_tests::main()
}
