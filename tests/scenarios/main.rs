//! The scenarios. Each file registers its own with `scenarios!`.

mod doctor;
mod run;
mod slurm_says;
mod usage;

fn main() -> anyhow::Result<std::process::ExitCode> {
    oomtrace_tests::main()
}
