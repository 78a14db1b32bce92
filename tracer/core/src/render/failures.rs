//! What failed in a job for some other reason than a kill.

use super::{
    page::Page,
    phrase::{self, count, join, or_blank},
    rows::{self, Grouped},
};
use crate::{
    analysis::aftermath::Failures,
    event::{Event, Size},
};

const MOST_ENDINGS: usize = 3;

pub fn write(page: &mut Page, asked: &[&Event]) {
    let Failures { events: failures, by_slurm, by_themselves } = Failures::among(asked);
    let alike = |a: &&Event, b: &&Event| phrase::ending(a) == phrase::ending(b);
    let Grouped { groups, rest } = rows::group(failures, MOST_ENDINGS, alike);
    for group in groups {
        let first = group[0];
        let place = join([phrase::step(first), phrase::task(first)], " ");
        let more = (group.len() > 1).then(|| format!(", as did {} more", group.len() - 1));
        let ending = or_blank(phrase::ending(first));
        page.say(format!("In {place}, {} {ending}{}.", phrase::process(first), or_blank(more)));
    }
    if !rest.is_empty() {
        page.say(format!("{} failed in other ways.", count(rest.len(), "more process")));
    }
    if let Some((command, limit)) = Failures::under_address_limit(asked) {
        page.say(format!(
            "{} failed under a ulimit -v of {}, which refuses an allocation whatever the job's limit is.",
            phrase::name(command), Size(limit)
        ));
    } else if by_slurm {
        page.say(
            "That is Slurm ending a step: for scancel, a time limit, preemption, or its own check \
             of memory (OverMemoryKill). sacct shows which.",
        );
    } else if by_themselves {
        page.say(
            "If a program reported a lack of memory, look for a refused allocation, as on a \
             full GPU. That is not a kill.",
        );
    }
}
