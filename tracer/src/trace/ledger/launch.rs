//! Takes in the environments and arguments that the probes copy from processes.

use oomtrace_core::event::Slurm;
use tracer_common::record::{self, Arguments};

use super::{Ledger, Lookup};
use crate::{host::slurm::environment::Environment, trace::probe::record::until_nul};

impl Ledger {
    pub(super) fn environment(
        &mut self,
        time: u64,
        piece: &record::Environment,
        lookup: &mut impl Lookup,
    ) {
        let (_, block) = self.environments.entry(piece.pid).or_insert((time, Vec::new()));
        block.truncate(piece.offset as usize);
        if block.len() == piece.offset as usize {
            block.extend(piece.bytes.iter().take(piece.len as usize));
        }
        if block.len() >= piece.total as usize {
            let environment = Environment::parse(block);
            self.tree.learn(time, piece.key, piece.pid, &environment);
            let job = self.tree.job_mut(piece.key).and_then(|job| job.identity.slurm_mut());
            if let Some(Slurm { node: Some(node), site: site @ None, job_name: Some(_), .. }) = job
            {
                *site = lookup.site(node, environment.partition().as_deref());
            }
            self.environments.remove(&piece.pid);
        }
    }

    pub(super) fn arguments(&mut self, time: u64, Arguments { who, len, bytes }: &Arguments) {
        let Some(job) = self.tree.job_mut(who.key) else { return };
        let bytes = &bytes[..bytes.len().min(*len as usize)];
        if until_nul(&who.name) != b"srun" {
            return job.details.note(time, who.pid, |detail| detail.args = (bytes.into(), *len));
        }
        let sets_memory = |arg: &[u8]| arg.starts_with(b"--mem") && !arg.starts_with(b"--mem-bind");
        if let Some(slurm) = job.identity.slurm_mut()
            && bytes.split(|&byte| byte == 0).any(sets_memory)
        {
            slurm.steps_set_memory = Some(true);
        }
    }
}
