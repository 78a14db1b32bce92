//! Jobs that no Slurm made, and a look into the tracer's maps. It has no scenario of its own.

use std::{fs, path::Path};

use aya::{
    Pod,
    maps::{HashMap, Map, MapData, MapInfo},
};
use oomtrace_tests::{Cgroup, Lab, Need, Tracer};

/// A job's folder, made as Slurm would make it.
pub fn job_by_hand<'a>(lab: &Lab<'a>) -> (u32, Cgroup<'a>) {
    let id = fastrand::u32(100_000_000..200_000_000);
    (id, with_children(lab, Cgroup::new(lab, "by-hand")).child(&format!("job_{id}")))
}

pub fn step_by_hand<'a>(lab: &Lab<'a>) -> (u32, Cgroup<'a>) {
    let (id, job) = job_by_hand(lab);
    (id, with_children(lab, with_children(lab, job).child("step_0")))
}

pub fn with_children<'a>(lab: &Lab, cgroup: Cgroup<'a>) -> Cgroup<'a> {
    if lab.node.has(Need::CgroupV2) {
        cgroup.write("cgroup.subtree_control", "+memory");
    }
    cgroup
}

pub fn remove(cgroup: &Cgroup) {
    fs::remove_dir(cgroup.path()).unwrap();
}

/// The number after `key` in a file of `/proc`.
pub fn number(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

pub fn map<K: Pod, V: Pod>(tracer: &Tracer, name: &str) -> HashMap<MapData, K, V> {
    let files = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap().flatten();
    let mut maps = files.filter_map(|file| number(file.path(), "map_id:")).map(|id| id as u32);
    let id = maps.find(|&id| MapInfo::from_id(id).unwrap().name() == name.as_bytes()).unwrap();
    Map::HashMap(MapData::from_id(id).unwrap()).try_into().unwrap()
}
