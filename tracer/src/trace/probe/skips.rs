//! Counts the execs and exits that the kernel kept from the probes.
//!
//! A CPU skips a program while an earlier run of it there is preempted. A twin covers for that,
//! unless it is preempted too.

use std::{
    fs::File,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileExt,
    },
};

use anyhow::Result;
use aya::{
    maps::{MapData, PerCpuArray},
    programs::ProgramFd,
};

/// A loaded program, with the file in which the kernel describes it.
pub struct Watched {
    _program: ProgramFd,
    details: File,
}

impl Watched {
    pub fn new(program: &ProgramFd) -> Result<Self> {
        let program = program.try_clone()?;
        let details = File::open(format!("/proc/self/fdinfo/{}", program.as_fd().as_raw_fd()))?;
        Ok(Self { _program: program, details })
    }

    /// A kernel that does not say skips none.
    fn skipped_runs(&self) -> Option<i64> {
        let mut text = [0; 512];
        let len = self.details.read_at(&mut text, 0).ok()?;
        let mut lines = str::from_utf8(&text[..len]).ok()?.lines();
        lines.find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
    }
}

pub struct Skips {
    programs: Vec<Watched>,
    covered: PerCpuArray<MapData, i64>,
    /// How many skips it takes to miss something.
    copies: i64,
    /// The uncovered skips from before all the programs were attached.
    early: i64,
    missed: u64,
}

impl Skips {
    pub fn new(
        programs: Vec<Watched>,
        covered: PerCpuArray<MapData, i64>,
        has_twins: bool,
    ) -> Result<Self> {
        let copies = 1 + i64::from(has_twins);
        let mut skips = Self { programs, covered, copies, early: 0, missed: 0 };
        skips.early = skips.skipped() - skips.covered()?;
        Ok(skips)
    }

    /// The total since the start.
    pub fn missed(&mut self) -> Result<u64> {
        let skipped = self.skipped();
        if skipped > 0 {
            // A thread that is between the twins counts as covered, so a miss may show late.
            let uncovered = (skipped - self.covered()? - self.early).clamp(0, skipped);
            self.missed = self.missed.max((uncovered / self.copies) as u64);
        }
        Ok(self.missed)
    }

    fn skipped(&self) -> i64 {
        self.programs.iter().filter_map(Watched::skipped_runs).sum()
    }

    fn covered(&self) -> Result<i64> {
        Ok(self.covered.get(&0, 0)?.iter().sum())
    }
}
