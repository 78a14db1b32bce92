//! What the jobs do. A worker does it once for each line that it reads, and prints the seconds.

use std::{fmt::Write, fs, hint::black_box, io, process::Command, thread, time::Instant};

use anyhow::{Result, ensure};
use nix::sys::prctl;
use oomtrace_core::event::MIB;

/// What `Work::Faults` holds at its peak.
pub const FAULTED_BYTES: u64 = 16 * MIB;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    Faults,
    Compile,
    Sort,
    Multiply,
    Stream,
    Storm,
}

impl Work {
    /// Writes its input in the current folder.
    pub fn prepare(self) -> Result<()> {
        match self {
            Self::Compile => {
                (0..2).try_for_each(|unit| Ok(fs::write(format!("{unit}.c"), source()?)?))
            }
            Self::Sort => shell("shuf --input-range=1-300000 >lines"),
            Self::Stream => shell("head --bytes=64M /dev/urandom >stream && sync stream"),
            Self::Faults | Self::Multiply | Self::Storm => Ok(()),
        }
    }

    pub fn perform(self) -> Result<()> {
        for line in io::stdin().lines() {
            line?;
            let start = Instant::now();
            self.once()?;
            println!("{}", start.elapsed().as_secs_f64());
        }
        Ok(())
    }

    fn once(self) -> Result<()> {
        match self {
            Self::Faults => fault(),
            Self::Compile => shell("ls *.c | xargs --max-procs=$(nproc) --max-args=1 cc -O2 -c"),
            Self::Sort => shell("LC_ALL=C sort --buffer-size=256M lines >/dev/null"),
            Self::Multiply => {
                multiply();
                Ok(())
            }
            Self::Stream => {
                shell("dd if=stream iflag=nocache count=0 status=none; cat stream >/dev/null")
            }
            Self::Storm => storm(),
        }
    }
}

fn shell(script: &str) -> Result<()> {
    ensure!(Command::new("sh").args(["-c", script]).status()?.success(), "`{script}` failed");
    Ok(())
}

/// The allocator maps a block this large afresh, and gives it back at once.
fn fault() -> Result<()> {
    prctl::set_thp_disable(true)?;
    let mut block = black_box(vec![0_u8; 64 * MIB as usize]);
    block[..FAULTED_BYTES as usize].iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    black_box(block);
    Ok(())
}

fn multiply() {
    const SIDE: usize = 256;
    let [left, right] = [1.5, 0.25].map(|value| black_box(vec![value; SIDE * SIDE]));
    let mut product = vec![0.0_f64; SIDE * SIDE];
    for (out, row) in product.chunks_mut(SIDE).zip(left.chunks(SIDE)) {
        for (factor, other) in row.iter().zip(right.chunks(SIDE)) {
            out.iter_mut().zip(other).for_each(|(sum, value)| *sum += factor * value);
        }
    }
    black_box(product);
}

/// On every CPU, so that the daemon's own time shows too.
fn storm() -> Result<()> {
    let script = "i=0; while [ $i -lt 20 ]; do /bin/true; i=$((i + 1)); done";
    let cpus = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let shells: Vec<_> = (0..cpus).map(|_| scope.spawn(|| shell(script))).collect();
        shells.into_iter().try_for_each(|shell| shell.join().expect("it only waits"))
    })
}

fn source() -> Result<String> {
    let mut source = String::from("#include <math.h>\n#include <stdio.h>\n");
    for n in 0..30 {
        let body = format!("for (int i = 0; i < n; i++) s += sqrt(v[i] * {n}) / (i % 7 + 1);");
        writeln!(source, "double f{n}(double *v, int n) {{ double s = 0; {body} return s; }}")?;
    }
    Ok(source)
}
