//! The scenarios. Each file registers its own with `scenarios!`.

mod slurm_says;

fn main() -> anyhow::Result<std::process::ExitCode> {
    oomtrace_tests::main()
}
