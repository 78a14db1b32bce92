//! Lays text out in 80 columns.

use std::fmt::Display;

use anstream::adapter::strip_str;
use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};

pub const WIDTH: usize = 80;
const LABEL_WIDTH: usize = 14;

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();
pub const REMEDY: Style = AnsiColor::Green.on_default().bold();

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Blocks of lines, with one empty line between them.
#[derive(Default)]
pub struct Page {
    text: String,
    block_ended: bool,
}

impl Page {
    pub fn end_block(&mut self) {
        self.block_ended = !self.text.is_empty();
    }

    /// A line that is known to fit.
    pub fn line(&mut self, line: &str) {
        if std::mem::take(&mut self.block_ended) {
            self.text.push('\n');
        }
        self.text.push_str(line.trim_end());
        self.text.push('\n');
    }

    pub fn say(&mut self, text: impl AsRef<str>) {
        self.hang("", text.as_ref());
    }

    /// A command to copy, which is never wrapped.
    pub fn command(&mut self, command: &str) {
        self.line(&format!("  {}", styled(STRONG, command)));
    }

    /// An indented `label: text`, in line with other facts.
    pub fn fact(&mut self, label: &str, text: impl AsRef<str>) {
        let label = format!("  {:LABEL_WIDTH$} ", format!("{label}:"));
        self.hang(&styled(FAINT, label), text.as_ref());
    }

    /// Wraps the text to the right of `lead`.
    pub fn hang(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(textwrap::core::display_width(lead));
        let options = Options::new(WIDTH)
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&bind_units(text), options) {
            self.line(&line.replace(BOUND, " "));
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// Stands for a space at which no line may break.
const BOUND: &str = "\u{a0}";

/// Keeps `300 MiB`, `2 min 5 s`, `4 × R`, `pid 7` and `try --mem=4G` each on one line.
fn bind_units(text: &str) -> String {
    let mut bound = String::new();
    let mut before = "";
    for (index, word) in text.split(' ').enumerate() {
        let plain = strip_str(word).to_string();
        let unit = plain.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_unit = matches!(unit, "KiB" | "MiB" | "GiB" | "TiB" | "s" | "min" | "h" | "d");
        let is_id =
            matches!(before.trim_start_matches('('), "pid" | "uid" | "task" | "step" | "rank");
        let is_offer = matches!(before, "Try" | "try" | "for") && word.contains("--mem");
        let is_within_figure = [word, before].contains(&"×")
            || (matches!(before, "min" | "h" | "d")
                && plain.starts_with(|c: char| c.is_ascii_digit()));
        if index > 0 {
            let binds = is_unit
                || is_offer
                || is_within_figure
                || (is_id && word.starts_with(|c: char| c.is_ascii_digit()));
            bound.push_str(if binds { BOUND } else { " " });
        }
        bound.push_str(word);
        before = word;
    }
    bound
}
