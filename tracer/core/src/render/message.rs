//! The one readable line of each event.

use super::{
    phrase::{self, count, join, of_limit, or_blank},
    victim,
};
use crate::event::{Action, Event, Growth, Size, Slowdown, SlowdownCause, Text};

const MAX_BYTES: usize = 300;

/// The one readable line of an event. It never holds a command's arguments.
pub fn message(event: &Event) -> Text {
    Text::from(about(event, &what_happened(event))).cut(MAX_BYTES)
}

/// The text, after the job, step and task that it is about.
pub fn about(event: &Event, text: &str) -> String {
    match join([phrase::job(event), phrase::step(event), phrase::task(event)], " ") {
        subject if subject.is_empty() => text.into(),
        subject => format!("{subject}: {text}"),
    }
}

fn what_happened(event: &Event) -> String {
    let using = event.used().map(|used| format!("using {}", of_limit(used, event.limit())));
    let peak = event.peak().map(|peak| format!("peak {}", of_limit(peak, event.limit())));
    let kills = event.oom_kills.filter(|&kills| kills > 0).map(|kills| count(kills, "OOM kill"));
    let partial = (event.oomtrace.complete == Some(false)).then(|| "seen only in part".into());
    match event.action() {
        Action::TracerStart => "watching for out-of-memory kills".into(),
        Action::TracerStop => "no longer watching".into(),
        Action::OomKill => {
            let full = victim::what_was_full(event).map(|full| format!(": {full}"));
            let cause =
                event.cause().map(victim::cause_in_brief).map(|cause| format!(" ({cause})"));
            let process = phrase::process(event);
            format!("{process} was killed, out of memory{}{}", or_blank(full), or_blank(cause))
        }
        Action::Newer(_) => "an event of a newer oomtrace".into(),
        Action::Growth => {
            join([Some("growing steadily".into()), using, event.growth.as_ref().map(growth)], ", ")
        }
        Action::NearLimit => join([Some("near the limit".into()), using], ", "),
        Action::Slowdown => event.slowdown.as_ref().map_or("slowed by its limit".into(), slowdown),
        Action::ProcessExit => {
            let ending = phrase::ending(event).unwrap_or_else(|| "ended".into());
            join([Some(format!("{} {ending}", phrase::process(event))), peak], ", ")
        }
        Action::TaskEnd | Action::StepEnd | Action::JobEnd => {
            let omitted = event.events_omitted.map(|n| format!("{} left out", count(n, "event")));
            join([Some("ended".into()), peak, kills, partial, omitted], ", ")
        }
        Action::Snapshot => join([Some("running".into()), using, peak, kills, partial], ", "),
        Action::EventsLost => {
            let lost = event.lost.unwrap_or_default();
            format!(
                "lost {} and {}",
                count(lost.kills, "kill"),
                count(lost.records, "other record")
            )
        }
    }
}

/// `3 MiB/s for the last 40 s, which would reach the limit in about 2 min`
pub fn growth(growth: &Growth) -> String {
    let left = growth
        .seconds_left
        .map(|it| format!(", which would reach the limit in about {}", phrase::seconds(it as f64)));
    format!(
        "{} for the last {}{}",
        phrase::rate(growth.bytes_per_second),
        phrase::seconds(growth.seconds as f64),
        or_blank(left)
    )
}

pub fn slowdown(slowdown: &Slowdown) -> String {
    let time = phrase::seconds(slowdown.seconds);
    let reread = or_blank(slowdown.reread_bytes.map(|n| format!(", and read {} again", Size(n))));
    match slowdown.cause {
        SlowdownCause::MemoryHigh => {
            let high = or_blank(slowdown.high_bytes.map(|high| format!(" of {}", Size(high))));
            format!("was throttled for {time} above its soft limit (memory.high){high}")
        }
        SlowdownCause::CacheThrashing => {
            format!("thrashed its file cache at the limit for {time}{reread}")
        }
        SlowdownCause::Newer(_) => format!("was slowed by its limit for {time}{reread}"),
        SlowdownCause::Swapping => format!("swapped at the limit for {time}{reread}"),
    }
}
