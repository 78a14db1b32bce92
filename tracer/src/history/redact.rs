//! What a user may see of an event about their own job.

use std::path::Path;

use oomtrace_core::{
    event::{Event, Level, Mount, Oom, ProcessRow, Sender, Text, Trigger, User},
    render,
};

use super::ROOT;

/// Keeps what is the user's own, and figures that name nobody.
pub fn redact(mut event: Event, uid: u32) -> Event {
    if uid == ROOT {
        return event;
    }
    event.oom = event.oom.take().map(|oom| allowed(oom, &event, uid));
    if let Some(sender) = event.exit.as_mut().and_then(|exit| exit.sender.as_mut())
        && !(is(&sender.user, uid) || is(&sender.user, ROOT))
    {
        *sender = Sender { kind: sender.kind, pid: None, name: None, user: None };
    }
    event.message = render::message(&event);
    event
}

fn is(user: &Option<User>, uid: u32) -> bool {
    *user == Some(uid.into())
}

/// Every field is named here, so that a new one shows only once somebody has allowed it.
fn allowed(oom: Oom, kill: &Event, uid: u32) -> Oom {
    // Whatever is under a job's own limit is part of the job.
    let is_own_limit = matches!(oom.level, Some(Level::Step | Level::Job));
    let victim = kill.process.as_ref();
    let is_own_row = |row: &ProcessRow| {
        is_own_limit || is(&row.user, uid) || victim.is_some_and(|victim| victim.pid == row.pid)
    };
    let is_own_trigger = |trigger: &Trigger| {
        let job_id = trigger.slurm.as_ref().and_then(|slurm| slurm.job_id);
        is(&trigger.user, uid) || (is_own_limit && job_id.is_some() && job_id == kill.job_id())
    };
    let holds_victim = |full: &Text| {
        let own = victim.and_then(|victim| victim.cgroup.as_deref());
        is_own_limit || own.is_some_and(|own| Path::new(own).starts_with(&**full))
    };
    let is_not_anothers = |mount: &Mount| {
        mount.path.strip_prefix("/run/user/").is_none_or(|owner| owner == uid.to_string())
    };
    Oom {
        id: oom.id,
        level: oom.level,
        cause: oom.cause,
        cgroup: oom.cgroup.filter(holds_victim),
        limit_bytes: oom.limit_bytes,
        usage_bytes: oom.usage_bytes,
        kinds: oom.kinds,
        numa_nodes: oom.numa_nodes,
        trigger: oom.trigger.filter(is_own_trigger),
        died_with_pid: oom.died_with_pid,
        job: oom.job,
        steps: oom.steps,
        steps_omitted: oom.steps_omitted,
        tasks: oom.tasks,
        tasks_omitted: oom.tasks_omitted,
        processes: oom.processes.into_iter().filter(is_own_row).collect(),
        processes_omitted: oom.processes_omitted.filter(|_| is_own_limit),
        commands: oom.commands.into_iter().filter(|it| is_own_limit || is(&it.user, uid)).collect(),
        commands_omitted: oom.commands_omitted.filter(|_| is_own_limit),
        holders: Vec::new(),
        holders_omitted: None,
        unaccounted_bytes: oom.unaccounted_bytes,
        mounts: oom.mounts.into_iter().filter(is_not_anothers).collect(),
        outlook: oom.outlook.filter(|_| is_own_limit),
        earlier: oom.earlier,
        history: oom.history,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::testing::kill;
    use oomtrace_core::event::{Holder, Mount, Oom, ProcessRow, Slurm, Trigger};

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
    fn a_trigger_under_the_jobs_own_limit_is_kept() {
        let mut event = killed_by_a_neighbour();
        let oom = event.oom.as_mut().unwrap();
        (oom.level, oom.trigger.as_mut().unwrap().slurm) = (Some(Level::Job), event.slurm.clone());
        assert!(redact(event, 1000).oom.unwrap().trigger.is_some());
    }

    #[test]
    fn beyond_the_jobs_own_limit_a_process_shows_only_if_it_is_known_to_be_the_users() {
        let mut event = killed_by_a_neighbour();
        let row = |(pid, uid): (u32, Option<u32>)| ProcessRow {
            pid,
            user: uid.map(Into::into),
            ..ProcessRow::default()
        };
        event.oom.as_mut().unwrap().processes =
            [(42, None), (7, Some(1000)), (8, Some(7_777)), (9, None)].map(row).into();
        let shown = redact(event, 1000).oom.unwrap().processes;
        assert_eq!(shown.iter().map(|row| row.pid).collect::<Vec<_>>(), [42, 7]);
    }
}
