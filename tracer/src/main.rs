use std::process::ExitCode;

fn main() -> ExitCode {
    oomtrace::commands::main()
}
