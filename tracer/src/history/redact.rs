//! What a user may see of an event about their own job.

use std::path::Path;

use oomtrace_core::{
    event::{Event, Level, User},
    render,
};

use super::ROOT;

/// Takes out all that could name a neighbour or what a neighbour runs.
pub fn redact(mut event: Event, uid: u32) -> Event {
    if uid == ROOT {
        return event;
    }
    let job_id = event.job_id();
    let is = |user: &Option<User>, uid: u32| *user == Some(uid.into());
    if let Some(oom) = &mut event.oom {
        (oom.holders, oom.holders_omitted) = (Vec::new(), None);
        oom.trigger.take_if(|trigger| {
            let its_job = trigger.slurm.as_ref().and_then(|slurm| slurm.job_id);
            !(is(&trigger.user, uid) || (job_id.is_some() && its_job == job_id))
        });
        let own_limit = matches!(oom.level, Some(Level::Step | Level::Job));
        let own_cgroup = event.process.as_ref().and_then(|victim| victim.cgroup.as_deref());
        oom.cgroup.take_if(|full| {
            !(own_limit || own_cgroup.is_some_and(|own| Path::new(own).starts_with(&**full)))
        });
        // Outside a job, and in the kernel's log, these are the processes of all that was full.
        if !own_limit && (job_id.is_none() || event.oomtrace.source.is_some()) {
            let victim = event.process.as_ref().map(|victim| victim.pid);
            oom.processes.retain(|row| Some(row.pid) == victim);
            (oom.commands, oom.commands_omitted, oom.processes_omitted) = (Vec::new(), None, None);
        }
        oom.mounts.retain(|mount| {
            mount.path.strip_prefix("/run/user/").is_none_or(|owner| owner == uid.to_string())
        });
    }
    if let Some(sender) = event.exit.as_mut().and_then(|exit| exit.sender.as_mut())
        && !is(&sender.user, uid)
        && !is(&sender.user, ROOT)
    {
        (sender.pid, sender.name, sender.user) = (None, None, None);
    }
    event.message = render::message(&event);
    event
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::kill;
    use oomtrace_core::event::{Holder, Mount, Oom, ProcessRow, Slurm, Source, Trigger};

    fn killed_by_a_neighbour() -> Event {
        let (user, job_id) = (Some(User::from(7_777)), Some(88_888));
        let slurm = Some(Slurm { job_id, ..Slurm::default() });
        let name = "secret".into();
        let oom = Oom {
            level: Some(Level::Node),
            cgroup: Some("/slurm/job_88888".into()),
            trigger: Some(Trigger { name, slurm, user: user.clone(), ..Trigger::default() }),
            holders: vec![Holder { job_id, user, ..Holder::default() }],
            mounts: vec![Mount { path: "/run/user/7777".into(), used_bytes: 1 }],
            ..Oom::default()
        };
        Event { oom: Some(oom), message: "because of secret".into(), ..kill(1, 1000, 0) }
    }

    #[test]
    fn an_owner_learns_nothing_of_a_neighbour() {
        let line = redact(killed_by_a_neighbour(), 1000).to_line();
        for secret in ["secret", "88888", "7777"] {
            assert!(!line.contains(secret), "{line}");
        }
    }

    #[test]
    fn root_sees_all() {
        assert_eq!(redact(killed_by_a_neighbour(), ROOT), killed_by_a_neighbour());
    }

    #[test]
    fn a_trigger_in_the_same_job_is_kept() {
        let mut event = killed_by_a_neighbour();
        event.oom.as_mut().unwrap().trigger.as_mut().unwrap().slurm = event.slurm.clone();
        assert!(redact(event, 1000).oom.unwrap().trigger.is_some());
    }

    #[test]
    fn the_kernel_logs_table_of_the_whole_node_is_dropped() {
        let mut event = killed_by_a_neighbour();
        event.oomtrace.source = Some(Source::KernelLog);
        event.oom.as_mut().unwrap().processes.push(ProcessRow { pid: 9, ..ProcessRow::default() });
        assert_eq!(redact(event, 1000).oom.unwrap().processes, []);
    }
}
