//! The programs of a set, and how far short of its need each one starts.

use std::{fs, path::Path};

const LEAST_SHORTFALL: f64 = 1.2;
const MOST_SHORTFALL: f64 = 10.0;

pub struct Program {
    /// Its batch script is `NAME.sbatch`.
    pub name: String,
    /// Its true peak over its first request.
    pub shortfall: f64,
}

impl Program {
    /// The shortfalls are evenly spaced in ratio, and the seed decides which program gets which.
    pub fn all(set: &Path, seed: u64) -> Vec<Self> {
        let files = fs::read_dir(set).unwrap().map(|file| file.unwrap().file_name());
        let mut names: Vec<_> =
            files.filter_map(|file| Some(file.to_str()?.strip_suffix(".sbatch")?.into())).collect();
        names.sort();
        let ratio = (MOST_SHORTFALL / LEAST_SHORTFALL).powf(1.0 / (names.len() - 1) as f64);
        let mut shortfalls: Vec<_> =
            (0..).map(|rank| LEAST_SHORTFALL * ratio.powi(rank)).take(names.len()).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut shortfalls);
        names
            .into_iter()
            .zip(shortfalls)
            .map(|(name, shortfall)| Self { name, shortfall })
            .collect()
    }
}
