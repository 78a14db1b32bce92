//! Checks that Slurm is set to put jobs under memory limits and tasks in cgroups of their own.

use anyhow::{Context, Result};
use oomtrace_core::event::Finding;

use crate::host::{
    cgroup::Version,
    slurm::config::{Config, PATIENCE},
};

pub fn check(version: Version) -> Vec<Finding> {
    let has_swap = nix::sys::sysinfo::sysinfo().is_ok_and(|info| info.swap_total() > 0);
    match read() {
        Ok(config) => judge(&config, version, has_swap),
        Err(error) => vec![Finding::warning(
            "slurm_conf",
            format!("Whether Slurm puts jobs in memory cgroups is unknown ({error:#})"),
            "if this node runs Slurm, set SLURM_CONF to the path of its slurm.conf",
        )],
    }
}

fn read() -> Result<Config> {
    Config::find_in_background().recv_timeout(PATIENCE).ok().context("reading slurm.conf hangs")?
}

fn judge(config: &Config, version: Version, has_swap: bool) -> Vec<Finding> {
    let mut findings = vec![Finding::ok("slurm_conf", format!("Read {}", config.path.display()))];
    let missing = missing_for_limits(config, version);
    if !missing.is_empty() {
        let message = "Slurm sets no memory limit on jobs, and they may have no memory cgroup";
        findings.push(Finding::failed("job_limits", message, missing.join("; ")));
        return findings;
    }
    findings.push(Finding::ok("job_limits", "Slurm puts jobs and steps under memory limits"));
    // Slurm supports v2 from 22.05, and from then on task/cgroup makes the tasks' cgroups too.
    findings.push(
        if version == Version::V2 || config.slurm.mentions("JobAcctGatherType", "cgroup") {
            Finding::ok("task_cgroups", "Slurm puts each task in a cgroup of its own")
        } else {
            Finding::warning(
                "task_cgroups",
                "If Slurm is older than 22.05, the tasks of a step cannot be told apart",
                "set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf",
            )
        },
    );
    if has_swap && !config.cgroup.is_on("ConstrainSwapSpace") {
        findings.push(Finding::warning(
            "swap",
            "A job at its limit swaps without bound, and its peak counts only what is in RAM",
            "set ConstrainSwapSpace=yes in cgroup.conf",
        ));
    }
    findings
}

fn missing_for_limits(
    Config { slurm, cgroup, .. }: &Config,
    version: Version,
) -> Vec<&'static str> {
    let other_version = if version == Version::V1 { "v2" } else { "v1" };
    let needs = [
        (slurm.mentions("TaskPlugin", "cgroup"), "add task/cgroup to TaskPlugin in slurm.conf"),
        (
            // Where it is not set, the default depends on the version and on SelectType.
            slurm.get("SelectTypeParameters").is_none()
                || slurm.mentions("SelectTypeParameters", "memory"),
            "set SelectTypeParameters=CR_Core_Memory or another CR_*Memory in slurm.conf",
        ),
        (
            // With only swap constrained, Slurm limits RAM to the same figure.
            cgroup.is_on("ConstrainRAMSpace") || cgroup.is_on("ConstrainSwapSpace"),
            "set ConstrainRAMSpace=yes in cgroup.conf",
        ),
        (
            !["disabled", other_version].iter().any(|word| cgroup.mentions("CgroupPlugin", word)),
            "set CgroupPlugin=autodetect in cgroup.conf",
        ),
    ];
    needs.into_iter().filter(|(met, _)| !met).map(|(_, remedy)| remedy).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn remedies(slurm: &str, cgroup: &str, version: Version, has_swap: bool) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("slurm.conf"), slurm).unwrap();
        fs::write(folder.path().join("cgroup.conf"), cgroup).unwrap();
        let config = Config::read(folder.path().join("slurm.conf")).unwrap();
        let findings = judge(&config, version, has_swap);
        findings.iter().filter_map(|found| found.remedy.as_deref()).collect()
    }

    #[test]
    fn each_missing_line_is_named() {
        let slurm = "TaskPlugin=task/affinity\nSelectTypeParameters=CR_Core";
        let remedies = remedies(slurm, "CgroupPlugin=cgroup/v1", Version::V2, false);
        for line in ["task/cgroup", "CR_Core_Memory", "ConstrainRAMSpace=yes", "autodetect"] {
            assert!(remedies.contains(line), "{line} is not in: {remedies}");
        }
    }

    #[test]
    fn accounting_matters_only_on_v1_and_swap_only_where_there_is_some() {
        let on =
            |version, swap| remedies("TaskPlugin=cgroup", "ConstrainRAMSpace=yes", version, swap);
        assert_eq!(on(Version::V2, false), "");
        assert!(on(Version::V1, false).contains("jobacct_gather/cgroup"));
        assert!(on(Version::V2, true).contains("ConstrainSwapSpace=yes"));
    }
}
