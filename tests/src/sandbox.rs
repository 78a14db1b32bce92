//! Keeps a lab apart from the machine and from other labs, and clears it away afterwards.
//!
//! A tracer sees the whole machine, so the node's name, the users' ids and the job ids all derive
//! from one random number.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::signal::{Signal, kill},
    unistd::{Pid, sethostname},
};
use walkdir::WalkDir;

use crate::{Need, Node, poll, process::read};

const V1_CONTROLLERS: [&str; 5] = ["memory", "freezer", "cpuset", "cpuacct", "devices"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub name: &'static str,
    pub uid: u32,
}

pub struct Sandbox<'a> {
    pub node: &'a Node,
    pub id: u32,
}

impl<'a> Sandbox<'a> {
    pub fn random(node: &'a Node) -> Self {
        Self { node, id: fastrand::u32(10_000..60_000) }
    }

    pub fn name(&self) -> String {
        format!("lab{}", self.id)
    }

    pub fn users(&self) -> [User; 2] {
        let uid = 100_000 + 2 * self.id;
        [User { name: "alice", uid }, User { name: "bob", uid: uid + 1 }]
    }

    /// Whether a process of this user, or in this cgroup, is the lab's.
    pub fn owns(&self, uid: Option<u32>, cgroup: Option<&str>) -> bool {
        self.node.has(Need::Guest)
            || self.users().iter().any(|user| Some(user.uid) == uid)
            || cgroup.is_some_and(|path| path.contains(&self.name()))
    }

    /// Where `/run/lab` really is. It is on disk, so that its files are cache and not tmpfs.
    pub fn folder(&self) -> PathBuf {
        Path::new("/var/tmp").join(format!("oomtrace-{}", self.name()))
    }

    /// Moves this process in. It must have only one thread.
    pub fn enter(&self, binary: &Path) -> Result<()> {
        let folder = self.folder();
        for name in ["", "bin", "logs", "work", "var-lib"] {
            fs::create_dir(folder.join(name))?;
            fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o755))?;
        }
        for register in ["threads", "doomed"].map(|name| folder.join(name)) {
            fs::write(&register, "")?;
            fs::set_permissions(register, PermissionsExt::from_mode(0o666))?;
        }
        for (from, name) in
            [(binary, "oomtrace"), (&env::current_exe()?.with_file_name("workload"), "workload")]
        {
            fs::copy(from, folder.join("bin").join(name))
                .with_context(|| format!("cannot copy {}", from.display()))?;
        }

        // systemd and its logins must see what the lab sees, and their guest is thrown away.
        if !self.node.has(Need::Systemd) {
            self.unshare()?;
        }
        fs::create_dir_all("/run/lab")?;
        bind(&folder, "/run/lab")?;
        sethostname(self.name())?;
        // With 127.0.0.1 alone Slurm resolves no name, and its clients retry for minutes.
        for words in ["link set lo up", "address replace 127.0.0.2/8 dev lo"] {
            let status = Command::new("ip").args(words.split(' ')).status().context("no `ip`")?;
            ensure!(status.success(), "`ip {words}` failed");
        }
        self.name_host_and_users()?;
        if self.node.has(Need::CgroupV1) { self.enter_v1_cgroups() } else { Ok(()) }
    }

    fn unshare(&self) -> Result<()> {
        let namespaces = CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC;
        unshare(namespaces).context("cannot make namespaces; the scenarios need root")?;
        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
        for (path, mode) in [("/run", "mode=755"), ("/dev/shm", "mode=1777")] {
            mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some(mode))?;
        }
        bind(self.folder().join("var-lib"), "/var/lib")
    }

    fn name_host_and_users(&self) -> Result<()> {
        let users = self.users();
        let others = |path| -> String {
            let is_ours = |line: &str| users.iter().any(|u| line.split(':').next() == Some(u.name));
            read(path).split_inclusive('\n').filter(|line| !is_ours(line)).collect()
        };
        let (mut passwd, mut group) = (others("/etc/passwd"), others("/etc/group"));
        for User { name, uid } in users {
            passwd += &format!("{name}:*:{uid}:{uid}::/run/lab/work:/bin/sh\n");
            group += &format!("{name}:x:{uid}:\n");
        }
        let hosts = format!("127.0.0.1 localhost\n127.0.0.2 {}\n", self.name());
        for (name, text) in [("passwd", passwd), ("group", group), ("hosts", hosts)] {
            fs::write(self.folder().join(name), text)?;
            bind(self.folder().join(name), format!("/etc/{name}"))?;
        }
        Ok(())
    }

    /// Slurm takes `/run/cgroup` for the root, and so stays below the caller's own cgroups.
    fn enter_v1_cgroups(&self) -> Result<()> {
        for (controller, cgroup) in V1_CONTROLLERS.iter().zip(self.v1_cgroups()) {
            fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
            if *controller == "cpuset" {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(cgroup.join(file), read(cgroup.with_file_name(file)))?;
                }
            }
            fs::write(cgroup.join("cgroup.procs"), "0")?;
            let mount_point = Path::new("/run/cgroup").join(controller);
            fs::create_dir_all(&mount_point)?;
            bind(cgroup, mount_point)?;
        }
        Ok(())
    }

    fn v1_cgroups(&self) -> [PathBuf; 5] {
        let own = read("/proc/self/cgroup");
        V1_CONTROLLERS.map(|controller| {
            let path = own.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == controller).then_some(path)
            });
            format!("/sys/fs/cgroup/{controller}{}/{}", path.unwrap_or("/"), self.name()).into()
        })
    }

    /// From outside: ends what is left in the lab's cgroups, and removes them and its folder.
    pub fn clear(&self) -> Result<()> {
        let cgroups: Vec<PathBuf> = if self.node.has(Need::CgroupV1) {
            self.v1_cgroups().into()
        } else {
            let entries = ["/sys/fs/cgroup", "/sys/fs/cgroup/system.slice"].map(fs::read_dir);
            let paths = entries.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
            paths.filter(|path| path.to_string_lossy().contains(&self.name())).collect()
        };
        let cleared = poll(Duration::from_secs(20), || {
            cgroups.iter().for_each(|cgroup| empty_and_remove(cgroup));
            cgroups.iter().all(|cgroup| !cgroup.exists()).then_some(())
        });
        if self.node.has(Need::Systemd) {
            for path in ["/run/lab", "/etc/passwd", "/etc/group", "/etc/hosts"] {
                umount2(path, MntFlags::MNT_DETACH)
                    .with_context(|| format!("cannot unmount {path}"))?;
            }
        }
        if self.folder().exists() {
            fs::remove_dir_all(self.folder())?;
        }
        cleared.with_context(|| format!("cannot remove the cgroups {cgroups:?}"))
    }
}

fn empty_and_remove(top: &Path) {
    let entries = WalkDir::new(top).contents_first(true).into_iter().flatten();
    for cgroup in entries.filter(|entry| entry.file_type().is_dir()).map(|entry| entry.into_path())
    {
        let pids = read(cgroup.join("cgroup.procs"));
        // A process of another pid namespace is listed as 0.
        for pid in pids.lines().flat_map(str::parse).filter(|pid| *pid > 0) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        if cgroup.join("freezer.state").exists() {
            let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
        }
        let _ = fs::remove_dir(cgroup);
    }
}

fn bind(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    mount(Some(from), to, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot mount {} on {}", from.display(), to.display()))
}
