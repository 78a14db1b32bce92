//! The site's settings that decide which requests Slurm takes, and what limit it makes of them.

use std::{
    sync::mpsc::{Receiver, TryRecvError},
    time::{Duration, Instant},
};

use anyhow::Result;
use oomtrace_core::event::{MIB, Site};

use super::config::{Config, PATIENCE};

/// Slurm may be reconfigured at any time, and a configless node gets its files after boot.
const STALE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sites {
    config: Option<Config>,
    reading: Option<Receiver<Result<Config>>>,
    read_at: Option<Instant>,
}

impl Sites {
    pub fn read() -> Self {
        let config = Config::find_in_background().recv_timeout(PATIENCE).ok().and_then(Result::ok);
        Self { read_at: config.as_ref().map(|_| Instant::now()), config, reading: None }
    }

    /// As last read. It never waits, and has the files read again if that was some time ago.
    pub fn of(&mut self, node: &str, partition: Option<&str>) -> Option<Site> {
        match self.reading.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => {}
            Some(read) => {
                self.config = read.ok().and_then(Result::ok).or(self.config.take());
                self.reading = None;
            }
            None if self.read_at.is_none_or(|time| time.elapsed() > STALE) => {
                (self.reading, self.read_at) =
                    (Some(Config::find_in_background()), Some(Instant::now()));
            }
            None => {}
        }
        Some(site(self.config.as_ref()?, node, partition)).filter(|site| *site != Site::default())
    }
}

fn site(Config { slurm, cgroup, .. }: &Config, node: &str, partition: Option<&str>) -> Site {
    let mib =
        |value: Option<&str>| value?.parse::<u64>().ok()?.checked_mul(MIB).filter(|&it| it > 0);
    let of_node = |key| mib(slurm.get_in("NodeName", |list| lists(list, node), key));
    let of_partition =
        |key| mib(slurm.get_in("PartitionName", |name| Some(name) == partition, key));
    // A partition that sets either maximum overrides both of the cluster's.
    let keys = ["MaxMemPerCPU", "MaxMemPerNode"];
    let own = Some(keys.map(of_partition)).filter(|own| own.iter().any(Option::is_some));
    let [per_cpu, per_node] = own.unwrap_or(keys.map(|key| mib(slurm.get(key))));
    let for_jobs =
        of_node("RealMemory").map(|all| all.saturating_sub(of_node("MemSpecLimit").unwrap_or(0)));
    let percent = cgroup.get("AllowedRAMSpace").and_then(|percent| percent.parse().ok());
    Site {
        allowed_ram_percent: percent.filter(|&percent| percent != 100.0 && percent >= 1.0),
        max_mem_per_cpu_bytes: per_cpu,
        max_mem_bytes: for_jobs.into_iter().chain(per_node).min(),
    }
}

/// Whether a list such as `gpu1,rack[1-2]n[01-16,20]` has the name.
fn lists(list: &str, name: &str) -> bool {
    let mut in_brackets = false;
    let is_between_names = |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    };
    list.split(is_between_names).any(|pattern| matches(pattern, name))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('[') else { return pattern == name };
    let Some(((ranges, rest), name)) = rest.split_once(']').zip(name.strip_prefix(prefix)) else {
        return false;
    };
    let (digits, after) =
        name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    let has = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number: u64 = digits.parse().ok()?;
        let is_padded_alike = format!("{number:0width$}", width = first.len()) == digits;
        Some(is_padded_alike && (first.parse().ok()?..=last.parse().ok()?).contains(&number))
    };
    ranges.split(',').any(|range| has(range) == Some(true)) && matches(rest, after)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_node_and_a_partition_get_their_own_lines_and_the_defaults_before_them() {
        let folder = tempfile::tempdir().unwrap();
        let text = "MaxMemPerCPU=100\nNodeName=DEFAULT RealMemory=1000 MemSpecLimit=200\n\
                    NodeName=gpu1,r[1-2]n[08-10,20] RealMemory=4000\nNodeName=n[9-11]\n\
                    PartitionName=small MaxMemPerNode=500\n";
        fs::write(folder.path().join("slurm.conf"), text).unwrap();
        let config = Config::read(folder.path().join("slurm.conf")).unwrap();
        let mib = |node, partition| {
            let site = site(&config, node, Some(partition));
            [site.max_mem_bytes, site.max_mem_per_cpu_bytes].map(|it| it.map_or(0, |it| it / MIB))
        };
        assert_eq!([mib("r2n09", "all"), mib("n10", "all")], [[3800, 100], [800, 100]]);
        assert_eq!([mib("r2n9", "all"), mib("gpu1", "small")], [[0, 100], [500, 0]]);
    }
}
