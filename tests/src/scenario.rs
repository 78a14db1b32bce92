//! How a scenario declares itself.

use crate::{Lab, Need};

pub struct Scenario {
    pub module: &'static str,
    pub name: &'static str,
    pub setup: fn() -> Setup,
    pub story: fn(&Lab),
}

inventory::collect!(Scenario);

impl Scenario {
    /// `file::function`
    pub fn title(&self) -> String {
        format!("{}::{}", self.module.rsplit("::").next().unwrap_or_default(), self.name)
    }
}

/// Registers functions as scenarios, each with `: SETUP` unless the default will do.
#[macro_export]
macro_rules! scenarios {
    ($($story:ident $(: $setup:expr)?),* $(,)?) => {$(
        $crate::inventory::submit!($crate::Scenario {
            module: module_path!(),
            name: stringify!($story),
            setup: || None$(.or(Some($setup)))?.unwrap_or_default(),
            story: $story,
        });
    )*};
}

/// What a scenario asks of its node and its lab.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub(crate) needs: Vec<Need>,
    pub(crate) alone: bool,
    pub(crate) site: Site,
}

/// How a lab is configured. Scenarios that agree on this share one, and run side by side in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Site {
    pub slurm_conf: Vec<&'static str>,
    pub cgroup_conf: Vec<&'static str>,
    pub files: Vec<(&'static str, &'static str)>,
    pub node: Option<&'static str>,
    pub two_nodes: bool,
    pub one_cpu: bool,
    pub without_daemon: bool,
    pub is_last: bool,
    pub daemon_options: &'static str,
}

impl Setup {
    pub fn new() -> Self {
        Self::default()
    }

    /// The scenario is skipped on nodes that lack this.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// No other scenario runs in the lab at the same time.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// It runs after all others, for it changes a guest in a way that only a boot undoes.
    pub fn last(mut self) -> Self {
        self.site.is_last = true;
        self.needs(Need::Guest).alone()
    }

    /// A line of `slurm.conf`. It replaces the lab's own line for that key.
    pub fn slurm_conf(mut self, line: &'static str) -> Self {
        self.site.slurm_conf.push(line);
        self
    }

    /// A line of `cgroup.conf`. It replaces the lab's own line for that key.
    pub fn cgroup_conf(mut self, line: &'static str) -> Self {
        self.site.cgroup_conf.push(line);
        self
    }

    /// An executable file at `/run/lab/NAME`, beside `slurm.conf`, before Slurm starts.
    pub fn file(mut self, name: &'static str, text: &'static str) -> Self {
        self.site.files.push((name, text));
        self
    }

    /// The memory settings of the node's line in `slurm.conf`.
    pub fn node(mut self, memory: &'static str) -> Self {
        self.site.node = Some(memory);
        self
    }

    /// A second `slurmd` on the same host.
    pub fn two_nodes(mut self) -> Self {
        self.site.two_nodes = true;
        self
    }

    /// The lab runs on one CPU. Linux 6.18 numbers mount namespaces apart on each CPU, and lets
    /// one be kept by a bind mount only if its number is above the lab's.
    pub fn one_cpu(mut self) -> Self {
        self.site.one_cpu = true;
        self
    }

    /// The lab's tracer is `watch --json`, so the scenario may start daemons of its own.
    pub fn without_daemon(mut self) -> Self {
        self.site.without_daemon = true;
        self
    }

    /// More options for the lab's `oomtrace daemon --json`, as shell words.
    pub fn daemon_options(mut self, options: &'static str) -> Self {
        self.site.daemon_options = options;
        self
    }
}
