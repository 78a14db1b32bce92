//! Narrows the events that answer to an id down to those that were meant.

use std::collections::HashSet;

use crate::event::{Action, Event};

/// Keeps each event once, and its first copy.
pub fn once(events: &mut Vec<Event>) {
    let mut seen = HashSet::new();
    events.retain(|event| seen.insert((event.agent.ephemeral_id.clone(), event.event.sequence)));
}

/// Any job can claim to be part of an array, so only the owner of the id itself is believed.
pub fn of_the_owner(events: &mut Vec<Event>, id: u32) {
    let leaders = events.iter().filter(|event| event.job_id() == Some(id));
    let owners: HashSet<u32> = leaders.filter_map(Event::uid).collect();
    events.retain(|event| owners.is_empty() || event.uid().is_none_or(|uid| owners.contains(&uid)));
}

/// One element of an array has the array's id for its own. This drops the others.
pub fn without_siblings(events: &mut Vec<Event>, id: u32) {
    let in_array = |event: &Event| event.slurm.as_ref().is_some_and(|s| s.array_job_id.is_some());
    events.retain(|event| event.job_id() == Some(id) || !in_array(event));
}

/// Drops the attempts before the one that had been requeued so often. It goes by time, because a
/// very short step's events may not know their attempt.
pub fn since_restart(events: &mut Vec<Event>, restart_count: u32) {
    let ends = events.iter().filter(|event| event.action() == Action::JobEnd);
    let requeued = ends.filter(|end| end.restarts() < restart_count).map(|end| end.timestamp).max();
    events.retain(|event| !event.in_a_job() || Some(event.timestamp) > requeued);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Slurm;

    #[test]
    fn another_users_job_cannot_claim_a_place_in_an_array() {
        let element = |(job, uid): (u32, u32)| {
            let slurm = Slurm { job_id: Some(job), array_job_id: Some(10), ..Slurm::default() };
            Event { slurm: Some(slurm), user: Some(uid.into()), ..Event::default() }
        };
        let mut events = [(10, 1000), (11, 1000), (12, 1001)].map(element).into();
        of_the_owner(&mut events, 10);
        assert_eq!(events.iter().filter_map(Event::job_id).collect::<Vec<_>>(), [10, 11]);
    }
}
