//! What a job says of itself in its environment. The user controls all of it.

use std::collections::HashMap;

use oomtrace_core::event::{Request, Size, Slurm, Text};

const MPI_RANKS: [&str; 4] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK"];

pub struct Environment<'a>(HashMap<&'a str, &'a [u8]>);

impl<'a> Environment<'a> {
    /// Takes `NAME=value` entries, each ending in NUL.
    pub fn parse(block: &'a [u8]) -> Self {
        let is_wanted = |entry: &&[u8]| {
            entry.starts_with(b"SLURM_")
                || MPI_RANKS.iter().any(|name| entry.starts_with(name.as_bytes()))
        };
        let entries = block.split(|&byte| byte == 0).filter(is_wanted).filter_map(|entry| {
            let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
            Some((str::from_utf8(name).ok()?, &value[1..]))
        });
        Self(entries.collect())
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        str::from_utf8(self.0.get(name)?).ok()?.parse().ok()
    }

    fn text(&self, name: &str, bytes: usize) -> Option<Text> {
        Some(Text::from(*self.0.get(name)?).cut(bytes))
    }

    pub fn mpi_rank(&self) -> Option<u32> {
        MPI_RANKS.iter().find_map(|name| self.parsed(name))
    }

    pub fn slurm_rank(&self) -> Option<u32> {
        self.parsed("SLURM_PROCID")
    }

    pub fn request(&self) -> Option<Request> {
        // `--mem=0` asks for the whole node.
        let size = |name| self.parsed(name).map(|Size(bytes)| bytes).filter(|&bytes| bytes > 0);
        let request = Request {
            mem_per_node_bytes: size("SLURM_MEM_PER_NODE"),
            mem_per_cpu_bytes: size("SLURM_MEM_PER_CPU"),
            mem_per_gpu_bytes: size("SLURM_MEM_PER_GPU"),
            gpus: self.parsed("SLURM_GPUS_ON_NODE").filter(|&gpus| gpus > 0),
        };
        (request != Request::default()).then_some(request)
    }

    /// Fills in what is not yet known of a job. It never touches whose job it is.
    pub fn describe(&self, job: &mut Slurm) {
        fn fill<T>(field: &mut Option<T>, value: Option<T>) {
            *field = field.take().or(value);
        }
        fill(&mut job.job_name, self.text("SLURM_JOB_NAME", 128));
        fill(&mut job.cluster, self.text("SLURM_CLUSTER_NAME", 64));
        fill(&mut job.array_job_id, self.parsed("SLURM_ARRAY_JOB_ID"));
        fill(&mut job.array_task_id, self.parsed("SLURM_ARRAY_TASK_ID"));
        fill(&mut job.restart_count, self.parsed("SLURM_RESTART_COUNT").filter(|&count| count > 0));
        // Half a list would name the wrong nodes.
        fill(
            &mut job.node_list,
            self.text("SLURM_JOB_NODELIST", 512).filter(|list| !list.ends_with('…')),
        );
        fill(&mut job.node_count, self.parsed("SLURM_JOB_NUM_NODES"));
        fill(&mut job.request, self.request());

        // SLURM_JOB_ID is the leader's in every component, and the others are numbered after it.
        let component = || {
            let leader = self.parsed("SLURM_JOB_ID")?;
            let offset = job.job_id?.checked_sub(leader)?;
            (offset < self.parsed("SLURM_HET_SIZE")?).then_some((leader, offset))
        };
        if let Some((leader, offset)) = component().filter(|_| job.het_job_id.is_none()) {
            (job.het_job_id, job.het_offset) = (Some(leader), Some(offset));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_described_but_cannot_change_its_id() {
        let block = b"PATH=/bin\0SLURM_JOB_ID=7\0SLURM_JOB_NAME=a\nb\0SLURM_MEM_PER_CPU=100\0\
                      SLURM_HET_SIZE=2\0PMIX_RANK=3\0SLURM_ARRAY_JOB_ID=x\0";
        let (environment, mut job) =
            (Environment::parse(block), Slurm { job_id: Some(8), ..Slurm::default() });
        environment.describe(&mut job);
        assert_eq!((job.job_id, job.het_job_id, job.het_offset), (Some(8), Some(7), Some(1)));
        assert_eq!((job.job_name.as_deref(), job.array_job_id), (Some(r"a\nb"), None));
        assert_eq!(job.request.unwrap().mem_per_cpu_bytes, Some(100 << 20));
        assert_eq!(environment.mpi_rank(), Some(3));
    }
}
