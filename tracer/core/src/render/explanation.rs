//! Explains the first kill in full, and groups those that followed.

use super::{Context, nodes, others, page::Page, remedy, rows::close, scene, victim};
use crate::{
    analysis::{self, kills, shape::Shape},
    event::{Event, Size},
};

/// Explains the kills among the events, or is empty if there are none. The job's other events add
/// what became of it, and how near its other nodes were.
pub fn explanation(events: &[Event], context: &Context) -> String {
    let mut page = Page::default();
    write(&mut page, &kills::among(events), events, context);
    page.finish()
}

pub fn write(page: &mut Page, kills: &[&Event], events: &[Event], context: &Context) {
    let Some((first, others)) = kills::foremost(kills) else { return };
    victim::headline(page, first, context);
    victim::facts(page, first);
    victim::aftermath(page, first, events);
    scene::write(page, first);
    others::write(page, first, &others, context);
    nodes::beside_a_kill(page, first, events);
    slurms_figure(page, first);
    let latest = kills
        .iter()
        .filter(|kill| kill.job_id() != first.job_id() || kill.restarts() == first.restarts());
    remedy::write(page, &latest.copied().collect::<Vec<_>>(), context);
}

/// Why `seff` disagrees, where it will.
fn slurms_figure(page: &mut Page, kill: &Event) {
    let Some(oom) = kill.oom.as_ref().filter(|_| kill.slurm.is_some()) else { return };
    let with_cache = oom.job.as_ref().and_then(|job| {
        let held = job.peak_bytes?.saturating_add(oom.kinds.kernel_bytes.unwrap_or(0));
        let with_cache = job.peak_with_cache_bytes.filter(|&it| it > held && !close(held, it))?;
        Some(format!(" With cache the job reached {}.", Size(with_cache)))
    });
    let is_spike = matches!(Shape::of(&oom.history), Some(Shape::Spike { .. }));
    if with_cache.is_none() && !is_spike && analysis::scene::tasks(kill, oom).len() < 2 {
        return;
    }
    page.end_block();
    page.say(format!(
        "seff may show another figure: its MaxRSS is that of one task and, depending on Slurm's \
         version, misses spikes or counts cache.{}",
        with_cache.unwrap_or_default()
    ));
}
