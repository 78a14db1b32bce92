//! The end of a report: what to ask for next time.

use super::{
    Context,
    page::{Page, REMEDY, styled},
    phrase::{self, capital, join, or_blank, percent, ranges},
    remedy::{self, offer, option},
};
use crate::{
    analysis::advice::{
        Fit, Hold, LEAST_MARGIN, MARGIN_PERCENT, Need, NextRun, Room, SLOWED_TIMES, Sizing, Split,
        Steps,
    },
    event::{MIB, Size},
};

/// `who` is the job, or the element that the sizing is for.
pub fn write(page: &mut Page, next: &NextRun, who: &str, context: &Context) {
    page.end_block();
    match next {
        // `oomtrace run` has just explained the kill, advice and all.
        NextRun::AvoidKill { kill, .. } if kill.run.is_some() => return,
        NextRun::AvoidKill { all, .. } => return remedy::write(page, all, context),
        NextRun::PeakCutShort => {
            page.say("A kill cut the peak short, so it cannot show what to ask for.")
        }
        NextRun::NoSmaller(hold) => page
            .say(format!("{}, so it is not safe to ask for less on these figures.", reason(hold))),
        NextRun::Request { sizing, is_running } => page.say(request(sizing, who, *is_running)),
    }
    remedy::site(page, context);
}

pub fn split(page: &mut Page, Split { small, large, large_indices }: &Split) {
    let Some(large) = large.ask() else { return };
    let indices = ranges(large_indices.iter().copied(), "element", usize::MAX);
    page.say(format!(
        "Most elements need far less. Submit them with {}, and the large ones apart:",
        option(*small)
    ));
    page.line(&format!("  {}", styled(REMEDY, format!("--array={indices} {large}"))));
}

fn reason(hold: &Hold) -> String {
    match hold {
        Hold::EndedEarly => {
            "It did not end well, and its largest phase may have been yet to come".into()
        }
        Hold::CommandFailed(name) => {
            format!("{} failed, perhaps before it had all that it needed", phrase::name(name))
        }
        Hold::SeenInPart => "The true peak may be higher".into(),
        Hold::UnheardNodes => "Its other nodes may have needed more".into(),
        Hold::UnheardElements => {
            "The elements that were not heard from may have needed more".into()
        }
        Hold::SizesItself(name) => {
            format!("Unless it is given a size, {name} takes its heap as a part of the limit")
        }
    }
}

/// `400 MiB of programs, 105 MiB in the kernel`, if more than the first part matters.
fn parts(need: Need) -> String {
    let matters = |bytes: u64| bytes >= (need.total() / 20).max(4 * MIB);
    let part = |bytes, kind| matters(bytes).then(|| format!("{} {kind}", Size(bytes)));
    let others = join(
        [part(need.kernel, "of kernel memory"), part(need.mapped, "of mapped files")],
        " and ",
    );
    if others.is_empty() { others } else { format!(", with {others}") }
}

fn request(sizing: &Sizing, who: &str, is_running: bool) -> String {
    let (need, limit) = (sizing.need, phrase::size(sizing.limit));
    let (total, parts) = (Size(need.total()), parts(need));
    let share = |bytes| or_blank(sizing.limit.map(|limit| percent(bytes, limit)));
    let who = if is_running { format!("So far {who}") } else { capital(who) };
    let finding = match (sizing.fit, &sizing.steps) {
        (Fit::Slowed, _) => format!("{who} lost time because {limit} was too little."),
        _ if sizing.limit.is_none() => format!("{who} had no limit, and needed {total}{parts}."),
        (Fit::Loose, _) | (_, Some(_)) => {
            format!("{who} had {limit} and needed only {total} ({}){parts}.", share(need.total()))
        }
        (Fit::Good, _) => {
            format!("{who} had {limit} and needed {total}{parts}, which is a good fit.")
        }
        (Fit::Tight, _) => format!(
            "{who} used {} of its {limit}, which is too close for safety.",
            share(need.used)
        ),
    };
    let margin = |bytes: u64| match bytes / 100 * MARGIN_PERCENT < LEAST_MARGIN {
        true => Size(LEAST_MARGIN).to_string(),
        false => format!("{MARGIN_PERCENT}%"),
    };
    let basis = match &sizing.steps {
        Some(Steps::Own(bytes)) => format!("its steps ask for {} themselves", Size(*bytes)),
        Some(Steps::Share(step, need)) => format!(
            "step {step} gets only the share of its CPUs, and needed {}",
            Size(need.total())
        ),
        None if sizing.fit == Fit::Tight => format!("that plus {}, rounded up", margin(need.used)),
        None => format!("that plus {}, rounded up", margin(need.total())),
    };
    let offer = match (sizing.room, sizing.fit) {
        (room, Fit::Slowed) => {
            capital(&offer(room, Some(&format!("{SLOWED_TIMES} times as much"))))
        }
        (Room::Enough(ask), Fit::Good) if sizing.steps.is_none() && !is_running => {
            format!("The least to ask for is {}.", option(ask))
        }
        (Room::Enough(ask), _) if is_running => {
            format!("If it grows no further, ask for {}: {basis}.", option(ask))
        }
        (Room::Enough(ask), _) => format!("Ask for {}: {basis}.", option(ask)),
        (room, _) => capital(&offer(room, None)),
    };
    format!("{finding} {offer}")
}
