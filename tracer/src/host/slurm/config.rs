//! Reads `slurm.conf` and `cgroup.conf`, with no call to the controller.

use std::{
    collections::HashMap,
    env, fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

/// Where packages and source builds put it, then where `slurmd` keeps it on a configless node.
const PLACES: [&str; 5] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];

pub const PATIENCE: Duration = Duration::from_secs(1);
/// Ends a file that includes itself.
const MAX_INCLUDE_DEPTH: u32 = 8;

#[derive(Debug, Default)]
pub struct Config {
    /// Of `slurm.conf`.
    pub path: PathBuf,
    pub slurm: Settings,
    pub cgroup: Settings,
}

/// The `Key=value` pairs of one file and of those that it includes. Keys ignore case.
#[derive(Debug, Default)]
pub struct Settings {
    pairs: HashMap<String, String>,
    /// The lines that are about some nodes or one partition, in their order.
    sections: Vec<Settings>,
}

impl Config {
    pub fn find() -> Result<Self> {
        let usual = || PLACES.iter().map(PathBuf::from).find(|path| path.exists());
        let path = env::var_os("SLURM_CONF").map(PathBuf::from).or_else(usual);
        Self::read(path.context("found no slurm.conf")?)
    }

    /// Many sites keep `slurm.conf` on a shared file system, which can hang.
    pub fn find_in_background() -> Receiver<Result<Self>> {
        let (sender, receiver) = mpsc::channel();
        // With no thread the sender is dropped, which the receiver sees.
        _ = thread::Builder::new().spawn(move || drop(sender.send(Self::find())));
        receiver
    }

    pub fn read(path: PathBuf) -> Result<Self> {
        let mut config = Self { path, ..Self::default() };
        config.slurm.read(&config.path, 0)?;
        let cgroup_conf = config.path.with_file_name("cgroup.conf");
        if cgroup_conf.exists() {
            config.cgroup.read(&cgroup_conf, 0)?;
        }
        Ok(config)
    }
}

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.get(&key.to_ascii_lowercase()).map(String::as_str)
    }

    /// Whether the value holds this lower-case word, as `task/affinity,task/cgroup` holds `cgroup`.
    pub fn mentions(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.to_ascii_lowercase().contains(word))
    }

    pub fn is_on(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default();
        ["yes", "up", "true", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }

    /// The value on the line whose `section`, such as `NodeName`, is named, or on a `DEFAULT` line
    /// before it.
    pub fn get_in(
        &self,
        section: &str,
        is_named: impl Fn(&str) -> bool,
        key: &str,
    ) -> Option<&str> {
        let at = self.sections.iter().position(|line| line.get(section).is_some_and(&is_named))?;
        let is_default =
            |line: &&Self| line.get(section).is_some_and(|it| it.eq_ignore_ascii_case("default"));
        let defaults = self.sections[..at].iter().rev().filter(is_default);
        [&self.sections[at]].into_iter().chain(defaults).find_map(|line| line.get(key))
    }

    fn read(&mut self, path: &Path, depth: u32) -> Result<()> {
        let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        for line in String::from_utf8_lossy(&text).replace("\\\n", "").lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            match line.split_once(char::is_whitespace) {
                Some((word, file)) if word.eq_ignore_ascii_case("include") => {
                    let is_glob = file.contains('*');
                    let cluster = self.get("ClusterName").unwrap_or_default().to_ascii_lowercase();
                    let file = path.with_file_name("").join(file.trim().replace("%c", &cluster));
                    // Slurm expands no glob, so nothing in those files is in force.
                    if depth < MAX_INCLUDE_DEPTH && !is_glob {
                        self.read(&file, depth + 1)?;
                    }
                }
                _ => self.add(line),
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &str) {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let pair = |(key, value): (&str, &str)| {
            (key.to_ascii_lowercase(), value.trim_matches('"').to_owned())
        };
        let pairs: HashMap<_, _> =
            line.split_whitespace().filter_map(|it| it.split_once('=')).map(pair).collect();
        if pairs.contains_key("nodename") || pairs.contains_key("partitionname") {
            self.sections.push(Self { pairs, sections: Vec::new() });
        } else {
            self.pairs.extend(pairs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_as_slurm_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        write("slurm.conf", "ClusterName=Big\n#ProctrackType=x\ninclude %c.conf # the rest\n");
        write(
            "big.conf",
            "taskplugin = \"task/affinity,\\\ntask/cgroup\"\nPartitionName=a Default=yes\n",
        );
        write("cgroup.conf", "ConstrainRAMSpace=Yes ConstrainSwapSpace=no\nInclude cgroup.conf\n");
        let Config { slurm, cgroup, .. } = Config::read(folder.path().join("slurm.conf")).unwrap();
        assert_eq!(slurm.get("TaskPlugin"), Some("task/affinity,task/cgroup"));
        assert_eq!((slurm.get("ProctrackType"), slurm.get("Default")), (None, None));
        assert!(cgroup.is_on("ConstrainRAMSpace") && !cgroup.is_on("ConstrainSwapSpace"));
    }

    #[test]
    fn an_include_with_a_glob_is_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slurm.conf");
        fs::write(&path, "Include more*.conf\nTaskPlugin=task/cgroup\n").unwrap();
        fs::write(folder.path().join("more.conf"), "ProctrackType=proctrack/pgid\n").unwrap();
        let slurm = Config::read(path).unwrap().slurm;
        assert_eq!(
            (slurm.get("TaskPlugin"), slurm.get("ProctrackType")),
            (Some("task/cgroup"), None)
        );
    }
}
