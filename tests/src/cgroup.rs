//! Memory cgroups as an administrator handles them, on either version.

use std::{fs, path::PathBuf};

use crate::{Lab, MIB, Need, Node, process::read};

pub struct Cgroup<'a> {
    node: &'a Node,
    /// As the kernel's log and the events give it.
    pub name: String,
}

impl<'a> Cgroup<'a> {
    /// A cgroup outside Slurm's, which goes when the lab does.
    pub fn new(lab: &Lab<'a>, name: &str) -> Self {
        if lab.node.has(Need::CgroupV1) {
            return Self::of(lab, std::process::id()).child(name);
        }
        Self { node: lab.node, name: String::new() }.child(&format!("{}-{name}", lab.nodes[0]))
    }

    pub fn of(lab: &Lab<'a>, pid: u32) -> Self {
        let marker = if lab.node.has(Need::CgroupV1) { ":memory:" } else { "0::" };
        let lines = read(format!("/proc/{pid}/cgroup"));
        let name = lines.lines().find_map(|line| Some(line.split_once(marker)?.1));
        Self { node: lab.node, name: name.expect("the process has ended").into() }
    }

    /// The cgroup that holds the nearest one on the way up whose name begins with `prefix`.
    pub fn above(&self, prefix: &str) -> Self {
        let (name, _) = self.name.rsplit_once(&format!("/{prefix}")).unwrap();
        Self { node: self.node, name: name.into() }
    }

    /// Makes it if need be.
    pub fn child(&self, path: &str) -> Self {
        let child = Self { node: self.node, name: format!("{}/{path}", self.name) };
        fs::create_dir_all(child.path()).unwrap();
        child
    }

    pub fn path(&self) -> PathBuf {
        format!("{}{}", self.node.memory_root(), self.name).into()
    }

    #[track_caller]
    pub fn write(&self, file: &str, value: impl ToString) {
        let (path, value) = (self.path().join(file), value.to_string());
        if let Err(error) = fs::write(&path, &value) {
            panic!("cannot write {value} to {}: {error}", path.display());
        }
    }

    /// Sets its limit, with no swap, or lifts it.
    #[track_caller]
    pub fn limit(&self, mib: Option<u64>) {
        let bytes = |none: &str| mib.map_or(none.into(), |mib| (mib * MIB).to_string());
        if self.node.has(Need::CgroupV1) {
            self.write("memory.limit_in_bytes", bytes("-1"));
        } else {
            self.write("memory.swap.max", mib.map_or("max", |_| "0"));
            self.write("memory.max", bytes("max"));
        }
    }

    #[track_caller]
    pub fn adopt(&self, pid: u32) {
        self.write("cgroup.procs", pid);
    }
}
