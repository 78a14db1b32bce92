//! Writes the man pages and shell completions below a folder that stands for `/usr/share`.
//!
//! As an example, it keeps their generators out of the binary that is shipped.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use oomtrace::cli::Cli;

fn main() -> Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("give the folder to write in")?);
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "oomtrace"),
        (Shell::Fish, "fish/vendor_completions.d", "oomtrace.fish"),
        (Shell::Zsh, "zsh/site-functions", "_oomtrace"),
    ] {
        let mut file = fs::File::create(folder(place)?.join(name))?;
        clap_complete::generate(shell, &mut Cli::command(), "oomtrace", &mut file);
    }
    Ok(())
}
