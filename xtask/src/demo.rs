//! A real kill of one task among four, with no Slurm.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell::as_root;

/// Every Debian has Perl.
const TASK: &str = r#"
my ($task, $mib, @held) = ($ENV{OOMTRACE_TASK}, 1 << 20);
push @held, "x" x $mib for 1 .. (20, 40, 30, 40)[$task];
sleep 2;
push @held, "x" x $mib while $task == 2;
sleep 3;
"#;

const KILLED: i32 = 128 + 9;

pub fn run(binary: &Path) -> Result<()> {
    eprintln!("Four tasks share 300 MiB. After two seconds, task 2 grows without end.\n");
    let status = as_root(binary)
        .args(["run", "--mem", "300M", "-n", "4", "--", "perl", "-e", TASK])
        .status()
        .with_context(|| format!("cannot run {} as root", binary.display()))?;
    ensure!(status.code() == Some(KILLED), "no task was killed: oomtrace ended with {status}");
    Ok(())
}
