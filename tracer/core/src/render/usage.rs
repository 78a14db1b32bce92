//! What a running job uses now, and how much more it can take.

use std::cmp::Reverse;

use anstyle::Style;

use super::{
    chart, message,
    page::{Page, STRONG, styled},
    phrase::{self, capital, count, or_blank, size},
    table::{
        Column::{Left, Name, Right},
        Table,
    },
};
use crate::{
    analysis::usage::{binding, headroom, left},
    event::{Event, Size},
};

const MOST_TASKS: usize = 8;

/// The snapshots of jobs, each followed by its steps, and each step by its tasks.
pub fn levels(host: &str, snapshots: &[Event]) -> String {
    let mut page = Page::default();
    for job in snapshots.chunk_by(|_, next| next.step().is_some() || next.task().is_some()) {
        page.end_block();
        write(&mut page, host, &job[0], job);
    }
    page.finish()
}

/// `job 4711`, `step 0`, `task 2` or `python (pid 31337)`: the last of these that the event has.
pub(super) fn label(event: &Event) -> String {
    let process = event.process.as_ref().map(|_| phrase::process(event));
    let level = process.or(phrase::task(event)).or(phrase::step(event)).or(phrase::job(event));
    level.unwrap_or_else(|| phrase::the_job(event).into())
}

pub(super) fn used(event: &Event) -> u64 {
    event.memory.as_ref().and_then(|memory| memory.used_bytes).unwrap_or(0)
}

fn write(page: &mut Page, host: &str, job: &Event, levels: &[Event]) {
    let binding = binding(levels);
    headline(page, host, job, binding);

    let mut table = Table::new([
        Name(""),
        Right("used"),
        Right("cache"),
        Right("limit"),
        Right("headroom"),
        Left("share of the limit"),
    ]);
    let mut left_out = Vec::new();
    for family in levels.chunk_by(|_, next| next.task().is_some()) {
        let (holder, mut tasks) = (&family[0], Vec::from_iter(&family[1..]));
        tasks.sort_by_key(|task| Reverse(used(task)));
        left_out.extend(tasks.drain(MOST_TASKS.min(tasks.len())..).map(used));
        tasks.sort_by_key(|task| task.task());
        let headroom = headroom(job, holder);
        for level in [holder].into_iter().chain(tasks) {
            let style = if binding == Some(level) { STRONG } else { Style::new() };
            table.row(style, cells(level, headroom));
        }
    }
    let rest = (!left_out.is_empty()).then(|| {
        let together = Size(left_out.iter().sum());
        format!("and {}, using {together}", count(left_out.len(), "smaller task"))
    });
    table.write(page, rest);
}

fn headline(page: &mut Page, host: &str, job: &Event, binding: Option<&Event>) {
    let using = format!("{} on {host} uses {}", capital(&label(job)), Size(used(job)));
    let Some(level) = binding else { return page.say(using + ", and has no limit.") };
    let (limit, headroom) = (size(level.limit()), styled(STRONG, size(left(level))));
    let whose = phrase::step(level).unwrap_or_else(|| phrase::the_job(level).into());
    page.say(using + ".");
    page.say(format!("{}'s limit of {limit} binds, with {headroom} left.", capital(&whose)));
    if let Some(growth) = &job.growth {
        page.say(format!("It has grown steadily, by {}.", message::growth(growth)));
    }
}

fn cells(level: &Event, headroom: Option<u64>) -> [String; 6] {
    let depth = usize::from(level.step().is_some()) + usize::from(level.task().is_some());
    let cache = level.memory.as_ref().and_then(|memory| memory.kinds.all_cache());
    [
        "  ".repeat(depth) + &label(level),
        Size(used(level)).to_string(),
        size(cache),
        size(level.limit()),
        or_blank(headroom.map(Size)),
        chart::share(used(level), level.limit()),
    ]
}

#[cfg(test)]
pub(super) mod tests {
    use anstream::adapter::strip_str;

    use super::*;
    use crate::event::{Kinds, MIB, Memory, Slurm};

    pub fn snapshot(step: Option<&str>, task: Option<u32>, used: u64, limit: Option<u64>) -> Event {
        let (cache_bytes, none) = (Some(20 * MIB), Some(0));
        let kinds =
            Kinds { cache_bytes, dirty_bytes: none, writeback_bytes: none, ..Kinds::default() };
        let (used_bytes, limit_bytes) = (Some(used * MIB), limit.map(|limit| limit * MIB));
        Event {
            slurm: Some(Slurm {
                job_id: Some(4711),
                step: step.map(Into::into),
                task,
                ..Slurm::default()
            }),
            memory: Some(Memory { used_bytes, limit_bytes, kinds, ..Memory::default() }),
            ..Event::default()
        }
    }

    #[test]
    fn the_job_binds_when_other_steps_leave_less_than_the_steps_own_limit() {
        let text = levels(
            "node1",
            &[
                snapshot(None, None, 950, Some(1000)),
                snapshot(Some("0"), None, 100, Some(300)),
                snapshot(Some("0"), Some(2), 60, Some(300)),
            ],
        );
        insta::assert_snapshot!(strip_str(&text), @r"
        Job 4711 on node1 uses 950 MiB.
        The job's limit of 1000 MiB binds, with 50 MiB left.

                         used   cache     limit  headroom  share of the limit
          job 4711    950 MiB  20 MiB  1000 MiB    50 MiB  ████████████▍  95%
            step 0    100 MiB  20 MiB   300 MiB    50 MiB  ████▍          33%
              task 2   60 MiB  20 MiB   300 MiB    50 MiB  ██▋            20%
        ");
    }

    #[test]
    fn a_wide_step_shows_its_largest_tasks() {
        let mut job =
            vec![snapshot(None, None, 700, Some(4096)), snapshot(Some("0"), None, 690, Some(700))];
        job.extend(
            (0..20).map(|task| snapshot(Some("0"), Some(task), 25 + u64::from(task), Some(700))),
        );
        insta::assert_snapshot!(strip_str(&levels("node1", &job)), @r"
        Job 4711 on node1 uses 700 MiB.
        Step 0's limit of 700 MiB binds, with 10 MiB left.

                          used   cache    limit  headroom  share of the limit
          job 4711     700 MiB  20 MiB    4 GiB   3.3 GiB  ██▎            17%
            step 0     690 MiB  20 MiB  700 MiB    10 MiB  ████████████▉  99%
              task 12   37 MiB  20 MiB  700 MiB    10 MiB  ▋               5%
              task 13   38 MiB  20 MiB  700 MiB    10 MiB  ▊               5%
              task 14   39 MiB  20 MiB  700 MiB    10 MiB  ▊               6%
              task 15   40 MiB  20 MiB  700 MiB    10 MiB  ▊               6%
              task 16   41 MiB  20 MiB  700 MiB    10 MiB  ▊               6%
              task 17   42 MiB  20 MiB  700 MiB    10 MiB  ▊               6%
              task 18   43 MiB  20 MiB  700 MiB    10 MiB  ▊               6%
              task 19   44 MiB  20 MiB  700 MiB    10 MiB  ▉               6%
          and 12 smaller tasks, using 366 MiB
        ");
    }

    #[test]
    fn a_job_with_no_limit_is_given_no_headroom() {
        insta::assert_snapshot!(strip_str(&levels("node1", &[snapshot(None, None, 70, None)])), @r"
        Job 4711 on node1 uses 70 MiB, and has no limit.

                      used   cache
          job 4711  70 MiB  20 MiB
        ");
    }
}
