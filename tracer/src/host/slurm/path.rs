//! Reads job, step and task out of a cgroup's path, in each layout that Slurm has used.
//!
//! - cgroup v1: `slurm[_NODE]/uid_U/job_J/step_S/task_N`
//! - cgroup v2: `[NODE_]slurmstepd.scope/{job_J,SLUID}/step_S/{slurm,user/{task_N,task_special}}`
//!
//! Anything may come before, as in a container, and a job may make more below. Any user with a
//! delegated subtree can make such a path, so the caller must check that root made the job's folder.

use oomtrace_core::event::{Event, JobIdentity, JobKind, Slurm, Text, is_step, number};

const RUN_PREFIX: &str = "oomtrace-run-";

/// Where in a job a cgroup lies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// How many components of the path lead to the job's folder, that one included.
    pub job_depth: usize,
    /// A folder named by SLUID does not show it.
    pub job_id: Option<u32>,
    pub sluid: Option<Text>,
    pub uid: Option<u32>,
    pub node: Option<Text>,
    pub step: Option<Text>,
    pub task: Option<u32>,
    pub role: Role,
}

/// What a cgroup stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Job,
    /// The cgroup of an `oomtrace run`, which has tasks and no steps.
    Run,
    Step,
    /// On cgroup v2, the part of a step that holds its tasks and carries its limit.
    StepUser,
    /// On cgroup v2, the part of a step that holds `slurmstepd` and the TaskEpilog.
    StepDaemon,
    Task,
    /// Any other cgroup. It counts toward the task, step or job above it.
    Inner,
}

impl Place {
    pub fn parse(path: &str) -> Option<Self> {
        let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
        let at = names.iter().position(|name| number(name, "job_").is_some() || is_sluid(name))?;
        let (above, job) = (&names[..at], names[at]);
        let place = Self {
            job_depth: at + 1,
            job_id: number(job, "job_"),
            sluid: is_sluid(job).then(|| job.into()),
            uid: above.last().and_then(|name| number(name, "uid_")),
            node: node(above).map(Text::from),
            ..Self::default()
        };
        Some(names[at + 1..].iter().fold(place, |place, name| place.child(name)))
    }

    /// The place of the cgroup of a job or of an `oomtrace run`, and of no cgroup below one.
    pub fn of_job(path: &str) -> Option<Self> {
        let run =
            || Self { job_depth: path.matches('/').count(), role: Role::Run, ..Self::default() };
        let slurms = || Self::parse(path).filter(|place| place.role == Role::Job);
        run_pid(path.rsplit('/').next()?).map(|_| run()).or_else(slurms)
    }

    /// The place of the cgroup `name` directly below this one.
    pub fn child(&self, name: &str) -> Self {
        let mut child = Self { role: Role::Inner, ..self.clone() };
        match (self.role, name) {
            (Role::Job, _) if let Some(step) = step(name) => {
                (child.role, child.step) = (Role::Step, Some(step.into()));
            }
            (Role::Step, "user") => child.role = Role::StepUser,
            (Role::Step, "slurm") => child.role = Role::StepDaemon,
            // The number that Slurm gives a task of the extern step is not a rank.
            (Role::Run | Role::Step | Role::StepUser, _)
                if self.step.as_deref() != Some("extern") =>
            {
                if let Some(task) = number(name, "task_") {
                    (child.role, child.task) = (Role::Task, Some(task));
                }
            }
            _ => {}
        }
        child
    }

    /// What the path alone says of which job this is.
    pub fn identity(&self) -> JobIdentity {
        let Self { job_id, sluid, node, uid, .. } = self.clone();
        let kind = match job_id.is_some() || sluid.is_some() {
            true => JobKind::Slurm(Slurm { job_id, sluid, node, ..Slurm::default() }.into()),
            false => JobKind::Run,
        };
        JobIdentity { kind, owner: uid }
    }

    /// Makes the event one of this place, as far as the path tells.
    pub fn label(&self, event: &mut Event) {
        self.identity().label(event, self.step.clone(), self.task);
    }
}

/// The name of the cgroup of the `oomtrace run` with this pid.
pub fn run_name(pid: u32) -> String {
    format!("{RUN_PREFIX}{pid}")
}

/// The pid of the `oomtrace run` that made the cgroup of this name.
pub fn run_pid(name: &str) -> Option<u32> {
    number(name, RUN_PREFIX)
}

/// The job id in the title that `slurmstepd` gives itself, such as `slurmstepd: [3385.0]`.
pub fn job_in_title(title: &[u8]) -> Option<u32> {
    let title = title.utf8_chunks().next()?.valid();
    let (_, id) = title.strip_prefix("slurmstepd: ")?.split_once('[')?;
    number(id.split_once('.')?.0, "")
}

/// `s` and 13 characters of Crockford's base 32.
fn is_sluid(name: &str) -> bool {
    let is_base32 = |c: char| c.is_ascii_digit() || (c.is_ascii_uppercase() && !"ILOU".contains(c));
    name.strip_prefix('s').is_some_and(|rest| rest.len() == 13 && rest.chars().all(is_base32))
}

fn step(name: &str) -> Option<&str> {
    name.strip_prefix("step_").filter(|step| is_step(step))
}

/// A Slurm built for several `slurmd` a host puts the node's name above the job.
fn node<'a>(above: &[&'a str]) -> Option<&'a str> {
    match above {
        [.., prefix, uid] if uid.starts_with("uid_") => prefix.strip_prefix("slurm_"),
        [.., scope] => scope.strip_suffix("_slurmstepd.scope"),
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    const SLUID: &str = "s0123456789ABC";

    fn read(path: &str) -> String {
        let Some(place) = Place::parse(path) else { return "no job".into() };
        let number = |number: Option<u32>| number.map(|number| number.to_string().into());
        let job = number(place.job_id).or(place.sluid);
        let parts = [job, place.step, number(place.task), number(place.uid), place.node];
        let parts = parts.each_ref().map(|part| part.as_deref().unwrap_or("-"));
        format!("{} {:?}", parts.join(" "), place.role)
    }

    #[test]
    fn each_layout_gives_its_job_step_task_user_and_node() {
        for (path, expected) in [
            ("/slurm/uid_5/job_71", "71 - - 5 - Job"),
            ("/slurm_n_1/uid_5/job_71/step_batch/task_0/", "71 batch 0 5 n_1 Task"),
            ("/slurm/uid_5/job_71/step_extern/task_3", "71 extern - 5 - Inner"),
            ("/a.slice/slurmstepd.scope/job_71/step_0+1/user", "71 0+1 - - - StepUser"),
            ("/slurm-1_slurmstepd.scope/job_71/step_2/slurm", "71 2 - - slurm-1 StepDaemon"),
            ("/slurmstepd.scope/job_71/step_2/user/task_special", "71 2 - - - Inner"),
            ("/pod/slurmstepd.scope/s0123456789ABC/step_2", "s0123456789ABC 2 - - - Step"),
            ("/slurm/uid_5", "no job"),
            ("/slurmstepd.scope/system", "no job"),
            ("/slurmstepd.scope/s0123456789ABU", "no job"),
            ("/slurmstepd.scope/job_+7", "no job"),
            ("/slurmstepd.scope/job_4294967296", "no job"),
        ] {
            assert_eq!(read(path), expected, "{path}");
        }
    }

    #[test]
    fn a_stepds_title_gives_the_job_that_a_sluid_hides() {
        assert_eq!(job_in_title(b"slurmstepd: [71.batch]\0\xff"), Some(71));
        assert_eq!(job_in_title(b"slurmstepd: [71.extern stepmgr]"), Some(71));
        assert_eq!(job_in_title(b"slurmstepd infinity"), None);
    }

    proptest! {
            #![proptest_config(seeded())]

            #[test]
            fn nothing_that_a_job_makes_below_its_task_changes_whose_it_is(
                above in "(/[a-z.]{1,9}){0,4}",
                job in prop_oneof![Just(SLUID), Just("job_71")],
                below in "(/(job_9|step_9|task_9|user|slurm|.{1,9})){0,5}",
            ) {
                let task = format!("{above}/{job}/step_2/user/task_3");
                let whose = |path: &str| Place::parse(path).map(|it| (it.identity(), it.step, it.task)).unwrap();
    prop_assert_eq!(whose(&task).2, Some(3));
                prop_assert_eq!(whose(&format!("{task}{below}")), whose(&task));
            }
        }
}
