//! The scenarios. Each file registers its own with `scenarios!`.

mod attribution;
mod by_hand;
mod causes;
mod doctor;
mod epilog;
mod explain;
mod fairness;
mod foreground;
mod identity;
mod late_start;
mod login;
mod manual;
mod mishaps;
mod not_oom;
mod outputs;
mod outside;
mod package;
mod peaks;
mod pipeline;
mod pressure;
mod reading;
mod released;
mod remedies;
mod report;
mod restart;
mod run;
mod scripts;
mod service;
mod sizing;
mod slurm_says;
mod socket;
mod stress;
mod terms;
mod usage;
mod victims;
mod watch;

fn main() -> anyhow::Result<std::process::ExitCode> {
    oomtrace_tests::main()
}
