//! The text that people read, held against snapshots.

mod answers;

mod kills;
mod reports;

use jiff::tz::TimeZone;

use super::{Context, page::WIDTH};

const SCREEN_LINES: usize = 45;

fn context() -> Context {
    Context { zone: TimeZone::UTC, site_advice: None }
}

/// The text as a file would get it. It must fit a screen.
#[track_caller]
fn plain(text: &str) -> String {
    let text = anstream::adapter::strip_str(text).to_string();
    assert!(text.lines().all(|line| textwrap::core::display_width(line) <= WIDTH), "{text}");
    assert!(text.lines().count() <= SCREEN_LINES, "{text}");
    text
}

/// The last paragraph, on one line.
fn advice(text: &str) -> String {
    text.rsplit("\n\n").next().unwrap().trim_end().replace('\n', " ")
}
