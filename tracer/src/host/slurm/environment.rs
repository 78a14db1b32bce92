//! What a job says of itself in its environment. The user controls all of it, and a job inherits
//! the variables of the job that submitted it, unless Slurm sets them anew.

use std::collections::HashMap;

use jiff::Timestamp;
use oomtrace_core::{
    analysis::tools,
    event::{Request, Size, Slurm, Text, Unconfirmed},
};

const MPI_RANKS: [&str; 4] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK"];

/// Every batch job has these before Slurm adds the variables of an array or of a requeue. Shells
/// pass on `_`.
const SET_EARLIER: [&str; 7] = [
    "_",
    "SLURM_SUBMIT_DIR",
    "SLURM_SUBMIT_HOST",
    "SLURM_PRIO_PROCESS",
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_ID",
    "SLURM_JOB_NUM_NODES",
];

/// Each variable's position and value.
pub struct Environment<'a>(HashMap<&'a str, (usize, &'a [u8])>);

impl<'a> Environment<'a> {
    /// Takes `NAME=value` entries, each ending in NUL.
    pub fn parse(block: &'a [u8]) -> Self {
        let is_wanted = |entry: &&[u8]| {
            entry.starts_with(b"SLURM_")
                || entry.starts_with(b"_=")
                || MPI_RANKS
                    .iter()
                    .chain(&tools::VARIABLES)
                    .any(|name| entry.starts_with(name.as_bytes()))
        };
        let entries = block.split(|&byte| byte == 0).filter(is_wanted).zip(0..).filter_map(
            |(entry, position)| {
                let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
                Some((str::from_utf8(name).ok()?, (position, &value[1..])))
            },
        );
        Self(entries.collect())
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        str::from_utf8(self.0.get(name)?.1).ok()?.parse().ok()
    }

    fn text(&self, name: &str, bytes: usize) -> Option<Text> {
        Some(Text::from(self.0.get(name)?.1).cut(bytes))
    }

    pub fn mpi_rank(&self) -> Option<u32> {
        MPI_RANKS.iter().find_map(|name| self.parsed(name))
    }

    pub fn slurm_rank(&self) -> Option<u32> {
        self.parsed("SLURM_PROCID")
    }

    pub fn partition(&self) -> Option<Text> {
        self.text("SLURM_JOB_PARTITION", 128)
    }

    /// Those that can hold a tool's memory setting, as `NAME=value`.
    pub fn tool_variables(&self) -> Vec<Text> {
        let set = |name| Some(format!("{name}={}", self.text(name, 512)?).into());
        tools::VARIABLES.into_iter().filter_map(set).collect()
    }

    /// In a step `SLURM_CPUS_ON_NODE` is the step's, so it is only the second choice.
    fn cpus(&self) -> Option<u32> {
        let each = self.text("SLURM_JOB_CPUS_PER_NODE", 64).filter(|list| !list.contains(','));
        each.and_then(|it| it.split('(').next()?.parse().ok()).or(self.parsed("SLURM_CPUS_ON_NODE"))
    }

    fn request(&self) -> Option<Request> {
        // `--mem=0` asks for the whole node.
        let size = |name| self.parsed(name).map(|Size(bytes)| bytes).filter(|&bytes| bytes > 0);
        let request = Request {
            mem_per_node_bytes: size("SLURM_MEM_PER_NODE"),
            mem_per_cpu_bytes: size("SLURM_MEM_PER_CPU"),
            mem_per_gpu_bytes: size("SLURM_MEM_PER_GPU"),
            cpus: self.cpus(),
            gpus: self.parsed("SLURM_GPUS_ON_NODE").filter(|&gpus| gpus > 0),
        };
        (request != Request::default()).then_some(request)
    }

    /// Fills in what is not yet known of a job, if this is that job's environment and the first to
    /// name it. It never touches whose job it is.
    pub fn describe(&self, job: &mut Slurm) {
        let component = job.job_id.and_then(|id| self.component(id));
        let is_its = job.job_id.is_none_or(|id| self.parsed("SLURM_JOB_ID") == Some(id));
        if job.job_name.is_some() || !(is_its || component.is_some()) {
            return;
        }
        let claims = Unconfirmed {
            array_job_id: self.parsed("SLURM_ARRAY_JOB_ID"),
            array_task_id: self.parsed("SLURM_ARRAY_TASK_ID"),
            restart_count: self.parsed("SLURM_RESTART_COUNT").filter(|&count| count > 0),
        };
        let is_element = (job.job_id.is_some() && claims.array_job_id == job.job_id)
            || (self.was_added("SLURM_ARRAY_JOB_ID") && self.was_added("SLURM_ARRAY_TASK_ID"));
        let time = |name| Timestamp::from_second(self.parsed(name)?).ok();
        job.learn(&Slurm {
            job_name: self.text("SLURM_JOB_NAME", 128),
            cluster: self.text("SLURM_CLUSTER_NAME", 64),
            start_time: time("SLURM_JOB_START_TIME"),
            end_time: time("SLURM_JOB_END_TIME"),
            array_task_count: self.parsed("SLURM_ARRAY_TASK_COUNT").filter(|_| is_element),
            array_job_id: claims.array_job_id.filter(|_| is_element),
            array_task_id: claims.array_task_id.filter(|_| is_element),
            restart_count: claims.restart_count.filter(|_| self.was_added("SLURM_RESTART_COUNT")),
            unconfirmed: Some(claims),
            het_job_id: component.map(|(leader, _)| leader),
            het_offset: component.map(|(_, offset)| offset),
            // Half a list would name the wrong nodes.
            node_list: self.text("SLURM_JOB_NODELIST", 512).filter(|list| !list.ends_with('…')),
            node_count: self.parsed("SLURM_JOB_NUM_NODES"),
            request: self.request(),
            ..Slurm::default()
        });
    }

    /// Whether Slurm added the variable for this job. It appends what the submitter did not have.
    /// An inherited variable stays where the submitter's shell put it, among the others.
    fn was_added(&self, name: &str) -> bool {
        let position = |name| self.0.get(name).map(|&(position, _)| position);
        position(name) > SET_EARLIER.into_iter().filter_map(position).max()
    }

    /// The leader's id and the offset, if the job is a component of a heterogeneous one.
    /// `SLURM_JOB_ID` is the leader's in every component, and the others are numbered after it.
    fn component(&self, id: u32) -> Option<(u32, u32)> {
        let leader = self.parsed("SLURM_JOB_ID")?;
        let offset = id.checked_sub(leader)?;
        let first = self.parsed::<u32>("SLURM_JOB_ID_HET_GROUP_0");
        let is_inherited = offset == 0 && first.is_some_and(|first| first != leader);
        (offset < self.parsed("SLURM_HET_SIZE")? && !is_inherited).then_some((leader, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What job 8 makes of these variables, each without its `SLURM_`.
    fn described(variables: &str) -> Slurm {
        let block: String = variables.split(' ').map(|it| format!("SLURM_{it}\0")).collect();
        let mut job = Slurm { job_id: Some(8), ..Slurm::default() };
        Environment::parse(block.as_bytes()).describe(&mut job);
        job
    }

    #[test]
    fn a_job_is_described_only_by_its_own_environment() {
        let job = described("JOB_ID=8 JOB_NAME=a\nb MEM_PER_CPU=100 ARRAY_JOB_ID=x");
        assert_eq!((job.job_name.as_deref(), job.array_job_id), (Some(r"a\nb"), None));
        assert_eq!(job.request.unwrap().mem_per_cpu_bytes, Some(100 << 20));
        assert_eq!(described("JOB_ID=7 JOB_NAME=other").job_name, None);
    }

    #[test]
    fn a_job_that_a_heterogeneous_job_submitted_is_no_component() {
        let place = |job: Slurm| job.het_job_id.zip(job.het_offset);
        let own = described("JOB_ID=7 HET_SIZE=2 JOB_ID_HET_GROUP_0=7");
        let inherited = described("JOB_ID=8 HET_SIZE=2 JOB_ID_HET_GROUP_0=6");
        assert_eq!((place(own), place(inherited)), (Some((7, 1)), None));
    }

    #[test]
    fn an_index_and_a_restart_count_are_confirmed_only_where_slurm_appended_them() {
        let own = described("SUBMIT_DIR=/ JOB_ID=8 ARRAY_JOB_ID=5 ARRAY_TASK_ID=2 RESTART_COUNT=1");
        assert_eq!(
            (own.array_task_id, own.restart_count, own.unconfirmed),
            (Some(2), Some(1), None)
        );

        let heir =
            described("ARRAY_TASK_ID=2 RESTART_COUNT=1 JOB_ID=8 ARRAY_JOB_ID=5 SUBMIT_DIR=/");
        assert_eq!((heir.array_job_id, heir.restart_count), (None, None));
        assert_eq!(heir.unconfirmed.unwrap().array_task_id, Some(2));

        let last = described("ARRAY_TASK_ID=2 ARRAY_JOB_ID=8 JOB_ID=8");
        assert_eq!((last.array_job_id, last.array_task_id), (Some(8), Some(2)));
    }
}
