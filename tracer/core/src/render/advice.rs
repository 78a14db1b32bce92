//! The advice about a job, for programs.

use anstream::adapter::strip_str;

use super::{Context, page::Page, request};
use crate::{
    analysis::{
        self,
        advice::{Basis, Fit, NextRun, Remedy},
        select::Selection,
    },
    event::Advice,
};

/// None if there is nothing to say.
pub fn advice(selection: &Selection, context: &Context) -> Option<Advice> {
    let jobs = analysis::jobs(&selection.events);
    let next = NextRun::of(selection, &jobs)?;
    let mut page = Page::default();
    request::write(&mut page, &next, "the job", context);
    let text = strip_str(&page.finish()).to_string();
    let option = next.ask();
    Some(Advice {
        option: option.map(|ask| ask.to_string().into()),
        basis: option.and(basis(&next)).map(Into::into),
        text: text.split_whitespace().collect::<Vec<_>>().join(" ").into(),
    })
}

fn basis(next: &NextRun) -> Option<&'static str> {
    Some(match next {
        NextRun::Request { sizing, .. } if sizing.fit == Fit::Slowed => "slowdown",
        NextRun::Request { .. } => "peak",
        NextRun::AvoidKill { kill, .. } if let Remedy::More(increase, _) = Remedy::of(kill)? => {
            match increase.estimate.basis {
                Basis::EarlierRun { .. } => "earlier_run",
                Basis::Setting => "setting",
                Basis::Growth { .. } => "growth",
                Basis::InSight { .. } => "in_sight",
                Basis::Multiple { .. } => "multiple",
            }
        }
        _ => return None,
    })
}
