//! What a scenario works with: users, a folder, Slurm and a tracer.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use crate::{
    Job, Need, Node, Output, Process, Tracer, User, process::read, sandbox::Sandbox,
    scenario::Site, slurm, wait_for,
};

const PATH: &str = "/run/lab/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub struct Lab<'a> {
    pub node: &'a Node,
    /// Slurm's names for its nodes. The first is the host's name too.
    pub nodes: Vec<String>,
    pub root: User,
    pub alice: User,
    pub bob: User,
    /// The scenario's own folder, where its commands and jobs start. Anyone may write there.
    pub folder: PathBuf,
    services: Arc<OnceLock<Services>>,
}

struct Services {
    tracer: Tracer,
    watch: Option<Process>,
    _slurm: Vec<Process>,
}

impl<'a> Lab<'a> {
    pub(crate) fn start(sandbox: &Sandbox<'a>, site: &Site) -> Self {
        let [alice, bob] = sandbox.users();
        let lab = Self {
            node: sandbox.node,
            nodes: slurm::node_names(sandbox, site),
            root: User { name: "root", uid: 0 },
            alice,
            bob,
            folder: "/run/lab".into(),
            services: Arc::default(),
        };
        for (name, text) in &site.files {
            lab.write(name, text);
        }
        slurm::configure(sandbox, site);

        let (tracer, watch) = if site.without_daemon {
            (lab.service("tracer", "oomtrace watch --json"), None)
        } else {
            let daemon = format!("oomtrace daemon --json {}", site.daemon_options);
            (lab.service("tracer", &daemon), Some(lab.service("watch", "oomtrace watch")))
        };
        let _slurm = slurm::start(&lab);
        let tracer = Tracer::follow(tracer);
        let watch = watch.map(|mut watch| {
            wait_for("`watch` to begin", || {
                assert!(watch.is_running(), "{}", watch.wait());
                (watch.stdout() + &watch.stderr()).contains('\n').then_some(())
            });
            watch
        });
        lab.services.get_or_init(|| Services { tracer, watch, _slurm });
        lab
    }

    /// The same lab, seen from a new folder.
    pub(crate) fn within(&self, name: &str) -> Self {
        let folder = Path::new("/run/lab/work").join(name);
        fs::create_dir(&folder).unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        Self { folder, ..self.clone() }
    }

    pub(crate) fn service(&self, name: &str, command: &str) -> Process {
        let mut command = self.command(self.root, &format!("exec {command}"));
        Process::spawn(&mut command, &format!("/run/lab/logs/{name}"))
    }

    /// The lab's `oomtrace daemon --json`. It sees the whole machine, and so other labs too.
    pub fn tracer(&self) -> &Tracer {
        &self.services.get().unwrap().tracer
    }

    /// What the `oomtrace watch` beside the lab's daemon has printed so far.
    pub fn watch_text(&self) -> String {
        self.services.get().unwrap().watch.as_ref().expect("this lab has no daemon").stdout()
    }

    /// A shell script, with `oomtrace`, `workload` and the lab's Slurm at hand.
    pub fn command(&self, user: User, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(&self.folder).stdin(Stdio::null());
        command.uid(user.uid).gid(user.uid).env_clear().env("HOME", &self.folder);
        command.envs([("PATH", PATH), ("USER", user.name), ("SLURM_CONF", "/run/lab/slurm.conf")]);
        command
    }

    /// Starts a script. Begin it with `exec` for signals to reach the command itself.
    pub fn spawn(&self, user: User, script: &str) -> Process {
        let stem = format!("/run/lab/logs/command-{}", serial());
        Process::spawn(&mut self.command(user, script), &stem)
    }

    #[track_caller]
    pub fn sh(&self, user: User, script: &str) -> Output {
        self.spawn(user, script).wait()
    }

    /// Runs a script in a session of systemd-logind. The user may `sudo`.
    #[track_caller]
    pub fn login(&self, user: User, script: &str) -> Output {
        assert!(self.node.has(Need::Systemd), "a login needs Need::Systemd");
        let folder = self.folder.display();
        let setting = format!("cd {folder}; export PATH={PATH} SLURM_CONF=/run/lab/slurm.conf");
        let script = self.script(&format!("{setting}\n{script}"));
        self.sh(self.root, &format!("runuser --login {} --command {script}", user.name))
    }

    /// Starts another tracer as root, such as `watch --json --exits all`.
    pub fn trace(&self, arguments: &str) -> Tracer {
        Tracer::follow(self.spawn(self.root, &format!("exec oomtrace {arguments}")))
    }

    /// Submits a batch script and returns at once.
    #[track_caller]
    pub fn submit(&self, user: User, options: &str, script: &str) -> Job<'_> {
        let script = self.script(script);
        let id = self.sh(user, &format!("sbatch --parsable -o %j.out {options} {script}")).ok();
        self.job(id.trim().parse().unwrap())
    }

    /// Runs a batch script as alice, to its end.
    #[track_caller]
    pub fn sbatch(&self, options: &str, script: &str) -> Job<'_> {
        self.submit(self.alice, options, script).wait()
    }

    /// Runs a script in each task of an `srun` by alice, to the job's end.
    #[track_caller]
    pub fn srun(&self, options: &str, script: &str) -> (Job<'_>, Output) {
        let id_file = format!("job-{}", serial());
        let script = self.script(&format!("echo $SLURM_JOB_ID >>{id_file}\n{script}"));
        let output = self.sh(self.alice, &format!("srun {options} {script}"));
        let id = self.read(&id_file).lines().next().and_then(|id| id.parse().ok());
        let Some(id) = id else { panic!("the job did not start: {output}") };
        (self.job(id).wait(), output)
    }

    pub fn job(&self, id: u32) -> Job<'_> {
        Job { lab: self, id }
    }

    /// Writes an executable file in the scenario's folder.
    pub fn write(&self, name: &str, text: &str) {
        // A child that another thread forks meanwhile would hold the file open, and an exec of it
        // would fail as busy. So another process writes it.
        let script = r#"mkdir -p "$(dirname "$1")" && printf %s "$2" >"$1" && chmod 755 "$1""#;
        let mut write = self.command(self.root, script);
        assert!(write.args(["sh", name, text]).status().unwrap().success(), "cannot write {name}");
    }

    /// A file of the scenario's folder, or nothing while there is none.
    pub fn read(&self, name: &str) -> String {
        read(self.folder.join(name))
    }

    /// Waits for the pid that `workload mark NAME` writes.
    #[track_caller]
    pub fn marked(&self, name: &str) -> u32 {
        wait_for(name, || self.read(name).trim().parse().ok())
    }

    /// Waits until a job has made this file in the scenario's folder.
    #[track_caller]
    pub fn await_file(&self, name: &str) {
        wait_for(name, || self.folder.join(name).exists().then_some(()));
    }

    fn script(&self, text: &str) -> String {
        let name = format!("script-{}", serial());
        self.write(&name, &format!("#!/bin/sh\n{text}\n"));
        self.folder.join(name).display().to_string()
    }
}

fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
