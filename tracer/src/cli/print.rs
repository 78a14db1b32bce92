//! How `explain` and `report` print.

use std::io::{self, Write};

use anyhow::Result;
use oomtrace_core::event::{Advice, Event};

/// The exit status for a job that is unknown, still running or not watched throughout.
pub const CANNOT_TELL: u8 = 3;

/// A reader that has seen enough must not turn the exit status into that of another answer.
fn ignore_closed_pipe(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn print_text(text: &str) -> Result<()> {
    ignore_closed_pipe(anstream::stdout().write_all(text.as_bytes()))
}

pub fn print_json<'a>(events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
    let mut out = io::stdout().lock();
    ignore_closed_pipe(
        events.into_iter().try_for_each(|event| writeln!(out, "{}", event.to_line())),
    )
}

/// The last event carries the advice.
pub fn print_advised<'a>(
    events: impl IntoIterator<Item = &'a Event>,
    advice: Option<Advice>,
) -> Result<()> {
    let mut events: Vec<_> = events.into_iter().collect();
    let last = events.pop().map(|last| Event { advice, ..last.clone() });
    print_json(events.into_iter().chain(&last))
}
