//! Explains the first kill in full, and groups those that followed.

use super::{Context, advice, nodes, others, page::Page, rows::close, scene, victim};
use crate::{
    analysis::kills,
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
    advice::after_kills(page, first, &others, context);
}

/// Why `seff` disagrees.
fn slurms_figure(page: &mut Page, kill: &Event) {
    let Some(oom) = kill.oom.as_ref().filter(|_| kill.slurm.is_some()) else { return };
    let with_cache = oom.job.as_ref().and_then(|job| {
        let (peak, with_cache) = (job.peak_bytes?, job.peak_with_cache_bytes?);
        let differs = with_cache > peak && !close(peak, with_cache);
        differs.then(|| format!(" With cache the job reached {}.", Size(with_cache)))
    });
    page.end_block();
    page.say(format!(
        "seff may show another figure: its MaxRSS is that of one task and, depending on Slurm's \
         version, misses spikes or counts cache.{}",
        with_cache.unwrap_or_default()
    ));
}
